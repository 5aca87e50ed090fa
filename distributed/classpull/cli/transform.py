from typing import Annotated

from typer import Option

from classpull.cli import options as o


def transform(
    model: o.Model,
    data: o.Data,
    out: o.OutFile,
    novelty: Annotated[bool, Option("--novelty", help="Add each row's novelty as a column.")] = False,
    ray: o.Ray = None,
    keep: o.Keep = None,
    drop: o.Drop = None,
    transpose: o.Transposed = None,
) -> None:
    """Map rows, keeping their order, their columns' names and every other column."""
    from classpull.workflows.applying import apply_model

    count = apply_model(model, data, out, keep or [], drop or [], transpose, ray, novelty=novelty)
    print(f"Wrote {count:,} rows to {o.shown(out)}")
