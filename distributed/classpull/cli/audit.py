from typing import Any

from classpull.cli.options import OutTable, learning_command
from classpull.cli.summary import print_account
from classpull.errors import without_keys


@learning_command
def audit(estimator: Any, given: set[str], request: Any, overwrite: bool, *, out: OutTable) -> None:
    """Find the labels that the other rows argue against."""
    from classpull.workflows.labelling import audit_to_file

    written, read = audit_to_file(estimator, given, request, out, overwrite)
    print_account(read)
    print(f"Wrote {written:,} rows to {without_keys(out)}. Correct its column 'label', and pass it as --labels.")
