from typing import Annotated, Any

from typer import Option

from classpull.cli.options import applying_command
from classpull.cli.summary import print_account
from classpull.errors import without_keys


@applying_command
def transform(
    model: str,
    request: Any,
    out: str,
    ray: str | None,
    overwrite: bool,
    *,
    novelty: Annotated[bool, Option("--novelty", help="Add each row's novelty as a column.")] = False,
) -> None:
    """Map rows, keeping their order, their columns' names and every other column."""
    from classpull.estimators.converter import Wanted
    from classpull.workflows.applying import apply_model

    count, read = apply_model(model, request, out, ray, overwrite, Wanted(novelty=novelty))
    print_account(read)
    print(f"Wrote {count:,} rows to {without_keys(out)}")
