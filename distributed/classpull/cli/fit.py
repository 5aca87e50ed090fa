from typing import Any

from classpull.cli.options import learning_command
from classpull.cli.summary import print_summary


@learning_command
def fit(estimator: Any, given: set[str], request: Any, out: str, overwrite: bool) -> None:
    """Fit a model. If it is interrupted, the same command resumes."""
    from classpull.workflows.fitting import fit_to_folder

    print_summary(fit_to_folder(estimator, given, request, out, overwrite), out)
