"""The largest input that classpull accepts. Anything past these is refused before memory is spent on it."""

from classpull.errors import InputError

COLUMNS = 1_000_000
CLASSES = 5_000
CATEGORIES = 1_000
FIT_CELLS = 2_000_000_000
PARAMETERS = 500_000_000
IMAGE_FILE_PIXELS = 80_000_000
MODEL_BYTES = 4 << 30


def check(what: str, count: int, limit: int, advice: str = "") -> None:
    if count > limit:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {advice}".strip())


def check_shape(n_rows: int, n_columns: int) -> None:
    check("columns", n_columns, COLUMNS)
    check("cells to fit on", n_rows * n_columns, FIT_CELLS, "A fit from Parquet with --ray takes any number.")
