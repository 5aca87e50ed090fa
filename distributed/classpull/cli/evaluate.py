from typing import Annotated, Any

from typer import Option

from classpull.cli.options import learning_command, shown


@learning_command
def evaluate(
    estimator: Any,
    given: set[str],
    request: Any,
    out: str,
    *,
    repeats: Annotated[
        int | None, Option(min=1, metavar="N", help="Rounds of five folds. Default: 2, or less on many rows.")
    ] = None,
) -> None:
    """Find out whether the transform helps, on rows that it never saw."""
    from classpull.workflows.evaluating import evaluate_to_folder

    verdict = evaluate_to_folder(estimator, given, request, out, repeats).verdict
    print(f"Verdict: {verdict.kind}.\n{verdict.text}\nReport: {shown(out)}/report.html")
