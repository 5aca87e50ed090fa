from classpull.cli import options as o


def predict(
    model: o.Model,
    data: o.Data,
    out: o.OutFile,
    ray: o.Ray = None,
    keep: o.Keep = None,
    drop: o.Drop = None,
    transpose: o.Transposed = None,
) -> None:
    """Give each row's class, a calibrated probability and its novelty."""
    from classpull.workflows.applying import apply_model

    count = apply_model(model, data, out, keep or [], drop or [], transpose, ray, predict=True)
    print(f"Wrote {count:,} predictions to {o.shown(out)}")
