from typing import Annotated, Any

from typer import Option

from classpull.cli.options import learning_command
from classpull.cli.summary import print_account
from classpull.errors import without_keys


@learning_command
def evaluate(
    estimator: Any,
    given: set[str],
    request: Any,
    out: str,
    overwrite: bool,
    *,
    repeats: Annotated[
        int | None, Option(min=1, metavar="N", help="Rounds of five folds. Default: 2, or less on many rows.")
    ] = None,
) -> None:
    """Find out whether the transform helps, on rows that it never saw."""
    from classpull.workflows.evaluating import evaluate_to_folder

    result = evaluate_to_folder(estimator, given, request, out, overwrite, repeats)
    print_account(result.metrics)
    print(f"Verdict: {result.verdict.kind}.", result.verdict.text, *result.metrics["next_steps"], sep="\n")
    print(f"Report: {without_keys(out)}/report.html")
