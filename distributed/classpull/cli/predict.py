from typing import Any

from classpull.cli.options import applying_command
from classpull.cli.summary import print_account
from classpull.errors import without_keys


@applying_command
def predict(model: str, request: Any, out: str, ray: str | None, overwrite: bool) -> None:
    """Give each row's class, a calibrated probability and its novelty."""
    from classpull.workflows.applying import apply_model

    count, read = apply_model(model, request, out, ray, overwrite, predict=True)
    print_account(read)
    print(f"Wrote {count:,} predictions to {without_keys(out)}")
