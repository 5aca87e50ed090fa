from typing import Annotated, Any

from typer import Option

from classpull.cli.options import Text, learning_command
from classpull.cli.summary import print_summary


@learning_command
def tune(
    estimator: Any,
    given: set[str],
    request: Any,
    out: str,
    overwrite: bool,
    *,
    trials: Annotated[int | None, Option(min=1, metavar="N", help="Default: 30, unless --minutes is given.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Stop the search after this long.")] = None,
    space: Annotated[Text, Option(metavar="FILE", help="YAML: a setting's choices, or {low, high, log}.")] = None,
) -> None:
    """Search for better settings with Ray Tune, and fit the winner. The same command resumes."""
    from classpull.workflows.searching import tune_to_folder
    from classpull.workflows.settings import read_yaml

    search = {"space": read_yaml(space) if space else None, "trials": trials, "minutes": minutes}
    print_summary(tune_to_folder(estimator, given, request, out, overwrite, **search), out)
