"""From a model and DATA to a file of mapped rows or predictions."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from classpull.engines import execute
from classpull.errors import InputError
from classpull.estimators.base import load
from classpull.io import cells
from classpull.io.columns import Finder, Layout
from classpull.io.dataset import Dataset
from classpull.io.location import Location
from classpull.io.reading import check_width, layout_for, open_data
from classpull.io.tables import BATCH_CELLS, TableFile, transpose
from classpull.io.writing import FORMATS, check_output, write_npz, write_table
from classpull.progress import Progress, display
from classpull.workflows.converter import Converter
from classpull.workflows.settings import ray_setting


def apply_model(
    model: str,
    data: str,
    out: str,
    keep: list[str],
    drop: list[str],
    transposed: bool | None,
    ray: str | None,
    predict: bool = False,
    novelty: bool = False,
) -> int:
    """Returns the number of rows written."""
    where, ray = Location.of(out), ray_setting(ray)
    check_output(where, data, model if not Location.of(model).is_folder() else None)
    if where.suffix not in (*FORMATS, "") or (not where.suffix and not ray):
        raise InputError(f"--out should end in {', '.join(FORMATS)}, or with --ray be a new folder, but it is {out}.")
    estimator = load(model)
    names = vars(estimator).pop("feature_names_in_", None)  # they are matched here, and arrays go in
    fitted = Layout(**estimator.table_) if estimator.table_ else None if names is None else Layout(list(names))
    transposed = bool(fitted and fitted.transposed) if transposed is None else transposed
    opened = open_data(
        data, transposed, estimator.summary_.get("image_shape") or getattr(estimator, "image_shape", None)
    )
    if isinstance(opened, Dataset):
        check_width(data, opened.X.shape[1], estimator.n_features_in_)
        features = fitted.features if fitted else [f"x{i}" for i in range(opened.X.shape[1])]
        count = _write_dataset(opened, Converter(estimator, predict, novelty, Layout(features)), where)
    else:
        layout = layout_for(opened, fitted, estimator.n_features_in_, keep + drop)
        find = Finder(opened.names, data)
        kept = [find(name, "for --keep") for name in keep]
        dropped = [name for name in layout.dropped if name not in kept] + [find(name, "for --drop") for name in drop]
        convert = Converter(estimator, predict, novelty, replace(layout, dropped=dropped), opened.decimal)
        with display() as progress:
            count = _write_table(opened, convert, where, transposed and convert.same_columns, ray, progress)
    return count


def _write_table(file: TableFile, convert: Converter, where: Location, turn: bool, ray: Any, progress: Progress) -> int:
    if where.suffix == ".npz":
        table = file.read()
        others = [name for name in table.column_names if name not in {*convert.layout.numeric, *convert.layout.dropped}]
        ids = {f"column_{name}": table[name].to_numpy() for name in others}
        return _write_dataset(Dataset(convert.layout.matrix(table, file.decimal), None, ids=ids), convert, where)
    if turn:
        turned = transpose(convert(file.read(), 0))
        write_table([_numbers_where_possible(turned)], where)
        return turned.num_columns - 1
    if not ray:
        return write_table(_reported(_converted(file, convert), file, progress), where)
    next(_converted(file, convert))  # most bad input shows here, before Ray starts
    if not where.suffix and not where.is_unused():
        raise InputError(f"{where} is not an empty folder.")
    return execute(lambda engine: _on_ray(engine, file, convert, where), ray, progress)


def _converted(file: TableFile, convert: Converter) -> Iterator[pa.Table]:
    done = 0
    for batch in file.batches():
        yield convert(batch, done)
        done += len(batch)


def _reported(batches: Iterator[pa.Table], file: TableFile, progress: Progress) -> Iterator[pa.Table]:
    done, total = 0, file.estimated_rows()
    for batch in batches:
        done += len(batch)
        progress("rows", min(0.99, done / total))
        yield batch
    progress("rows", 1)


def _on_ray(engine: Any, file: TableFile, convert: Converter, where: Location) -> int:
    convert.estimator.set_params(device=engine.claim("auto"))
    engine.check_visible(file.where)
    if where.suffix:
        return write_table(_reported(engine.map_table(file, convert, None), file, engine.progress), where)
    marker = where / f"_unfinished-{secrets.token_hex(4)}"
    marker.write("")
    try:
        engine.check_visible(marker)
        count = sum(map(len, _reported(engine.map_table(file, convert, where), file, engine.progress)))
    except Exception:
        where.remove_folder()
        raise
    where.system.delete_file(marker.path)
    return count


def _numbers_where_possible(table: pa.Table) -> pa.Table:
    parsed = [(cells.parse(column), column) for column in table.columns[1:]]
    columns = [column if len(strays) else values for (values, strays), column in parsed]
    return pa.table([table.column(0), *columns], table.column_names)


def _write_dataset(data: Dataset, convert: Converter, where: Location) -> int:
    if not where.suffix:
        raise InputError("Only a table can be written as a folder of parts. Give --out a file name.")
    extras = data.ids | ({} if data.y is None else {"y": data.y})
    if where.suffix == ".npz":
        mapped, added = convert.answers(data.X)
        if mapped is not None:
            added["X"] = mapped.reshape(-1, *data.image_shape) if data.image_shape and convert.same_columns else mapped
        arrays = extras | added
        if data.test is not None:
            parts = {"_train": ~data.test, "_test": data.test}
            arrays = {name + end: array[rows] for name, array in arrays.items() for end, rows in parts.items()}
        write_npz(arrays, where)
        return len(data.X)
    if data.test is not None:
        extras["split"] = np.where(data.test, "test", "train")
    carried = {name: pa.array(column) for name, column in extras.items()}
    size = max(256, BATCH_CELLS // data.X.shape[1])
    batches = (
        convert.table({name: column[i : i + size] for name, column in carried.items()}, data.X[i : i + size])
        for i in range(0, len(data.X), size)
    )
    return write_table(batches, where)
