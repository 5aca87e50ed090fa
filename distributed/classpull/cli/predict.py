from typing import Annotated, Any

from typer import Option

from classpull.cli.options import applying_command
from classpull.cli.summary import print_account
from classpull.errors import without_keys


@applying_command
def predict(
    model: str,
    request: Any,
    out: str,
    ray: str | None,
    overwrite: bool,
    *,
    coverage: Annotated[float, Option(metavar="SHARE", help="How often a row's set should hold its class.")] = 0.9,
    probabilities: Annotated[bool, Option("--probabilities", help="Add every class's probability.")] = False,
) -> None:
    """Give each row's class, its probability, a set of plausible classes, and whether to trust it."""
    from classpull.estimators.converter import Wanted
    from classpull.workflows.applying import apply_model

    wanted = Wanted(prediction=True, novelty=True, coverage=coverage, probabilities=probabilities)
    count, read = apply_model(model, request, out, ray, overwrite, wanted)
    print_account(read)
    print(f"Wrote {count:,} predictions to {without_keys(out)}")
