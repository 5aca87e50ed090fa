"""MNIST's training images, each shifted by up to two pixels, as Parquet files of any number of rows."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

FILE_ROWS, GROUP_ROWS = 100_000, 20_000
COLUMNS = [f"p{i}" for i in range(784)]


def write_shifted(mnist, rows, folder):
    with np.load(mnist) as arrays:
        padded, y = np.pad(arrays["X_train"].reshape(-1, 28, 28), [(0, 0), (2, 2), (2, 2)]), arrays["y_train"]
    windows, rng = np.lib.stride_tricks.sliding_window_view(padded, (28, 28), (1, 2)), np.random.default_rng(0)
    folder.mkdir(parents=True)
    for start in range(0, rows, FILE_ROWS):
        chosen = np.arange(start, min(rows, start + FILE_ROWS)) % len(y)
        pixels = windows[chosen, *rng.integers(0, 5, (2, len(chosen)))].reshape(len(chosen), -1).T.copy()
        table = pa.table([*pixels, y[chosen]], [*COLUMNS, "label"])
        parquet.write_table(table, folder / f"part-{start // FILE_ROWS:04}.parquet", row_group_size=GROUP_ROWS)
