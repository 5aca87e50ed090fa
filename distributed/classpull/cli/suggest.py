from typing import Annotated, Any

from typer import Option

from classpull.cli.options import OutTable, learning_command
from classpull.cli.summary import print_account
from classpull.errors import without_keys


@learning_command
def suggest(
    estimator: Any,
    given: set[str],
    request: Any,
    overwrite: bool,
    *,
    out: OutTable,
    count: Annotated[int, Option(min=1, metavar="N", help="How many rows to label.")] = 20,
) -> None:
    """Write the rows most worth labelling next. DATA needs no labels."""
    from classpull.workflows.labelling import suggest_to_file

    written, label, read = suggest_to_file(estimator, given, request, out, overwrite, count)
    print_account(read)
    print(f"Wrote {written:,} rows to {without_keys(out)}. Fill in its column {label!r}, and pass it as --labels.")
