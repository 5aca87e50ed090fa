"""DATA, in any of its formats."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from classpull.config import suggest
from classpull.errors import InputError
from classpull.io import arrays
from classpull.io.columns import Finder, Layout
from classpull.io.dataset import Dataset, Request
from classpull.io.images import read_images
from classpull.io.location import Location
from classpull.io.survey import survey
from classpull.io.tables import TableFile, is_table, open_table


def open_data(data: str, transpose: bool = False, image_shape: tuple[int, ...] | None = None) -> TableFile | Dataset:
    """A table, still unread, or the contents of any other format. Image files are resized to `image_shape`."""
    if data in arrays.NAMES and not Path(data).exists():
        return arrays.read_named(data)
    where = Location.of(data)
    if not where.exists():
        raise InputError(f"There is no file, folder or dataset named {data!r}.{suggest(data, arrays.NAMES)}")
    if is_table(where):
        return open_table(where, transpose)
    if where.suffix == ".npz":
        return arrays.read_npz(where)
    if arrays.is_idx(where):
        return arrays.read_idx(where)
    if where.is_folder():
        return read_images(where, image_shape)
    raise InputError(f"Cannot tell the format of {where}. Use .csv, .tsv, .xlsx, .parquet, .npz or a folder.")


def read_dataset(request: Request) -> Dataset:
    return as_dataset(open_data(request.data, request.transpose), request)


def as_dataset(opened: TableFile | Dataset, request: Request, load: bool = True) -> Dataset:
    if isinstance(opened, TableFile):
        return survey(opened, request, load)
    for option in ("group", "keep", "drop", "use", "categorical", "transpose", "labels"):
        if getattr(request, option):
            raise InputError(f"--{option} applies to tables, and {request.data} is not one.")
    return opened


def feature_batches(data: str, like: Dataset) -> Iterator[np.ndarray]:
    """The features of `data`, laid out as those of `like` are. Labels and any test split are ignored."""
    opened = open_data(data, bool(like.layout and like.layout.transposed), like.image_shape)
    width = len(like.layout.features) if like.layout else like.X.shape[1]
    if isinstance(opened, Dataset):
        check_width(data, opened.X.shape[1], width)
        yield opened.training_part().X
        return
    layout, done = layout_for(opened, like.layout, width), 0
    for batch in opened.batches():
        yield layout.matrix(batch, opened.decimal, done)
        done += len(batch)


def layout_for(file: TableFile, fitted: Layout | None, width: int, others: Sequence[str] = ()) -> Layout:
    """Where a table has a model's features: by name, or in order if the model knows no names."""
    if fitted is None:
        head = next(file.batches())
        fitted = survey(TableFile(file.where, file.names, head, file.decimal), Request("", keep=others)).layout
        assert fitted is not None
        check_width(file.where, len(fitted.numeric), width, " Name the other columns with --keep or --drop.")
    return fitted.matched(Finder(file.names, file.where))


def check_width(data: object, found: int, wanted: int, advice: str = "") -> None:
    if found != wanted:
        raise InputError(f"{data} has {found:,} feature columns, but the model takes {wanted:,}.{advice}")
