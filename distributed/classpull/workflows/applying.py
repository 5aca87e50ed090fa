"""From a model and DATA to a file of mapped rows or predictions."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from classpull.advice.drift import checked_rows
from classpull.data.layout import Layout
from classpull.data.names import Finder
from classpull.engines import execute
from classpull.errors import InputError
from classpull.estimators.converter import Converter, Wanted, for_arrays
from classpull.estimators.loading import load
from classpull.io.annotated import write_h5ad
from classpull.io.assays import Assay, turned_back
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.reading import check_width, layout_for, open_data, rows_of
from classpull.io.tables import BATCH_CELLS, TableFile, open_table
from classpull.io.writing import FORMATS, check_free, check_output, write_npz, write_table
from classpull.progress import Progress, display
from classpull.workflows.overview import feasible, overview
from classpull.workflows.settings import ray_setting


def apply_model(
    model: str, request: Request, out: str, ray: Any, overwrite: bool, wanted: Wanted
) -> tuple[int, dict[str, Any]]:
    """Returns the number of rows written, and an account of what was read."""
    where, ray = Location.of(out), ray_setting(ray)
    check_output(where, request.data, model if not Location.of(model).is_folder() else None)
    if where.suffix not in (*FORMATS, "") or (not where.suffix and not ray):
        raise InputError(f"--out should end in {', '.join(FORMATS)}, or with --ray be a new folder, but it is {out}.")
    check_free([where] if where.suffix else [], overwrite)
    estimator = load(model)
    fitted, width = estimator.layout_, estimator.model_.width
    estimator = for_arrays(estimator)
    wanted, notes = feasible(estimator, wanted)
    opened = open_data(
        request, fitted, estimator.summary_.get("image_shape") or getattr(estimator, "image_shape", None)
    )
    read = {"n_features": width, "class_counts": estimator.summary_.get("class_counts")}
    if where.suffix == ".h5ad" and getattr(opened, "annotated", None) is None:
        raise InputError("Only an h5ad file can be written as one. Give --out another ending.")
    if isinstance(opened, Dataset):
        check_width(request.data, opened.X.shape[1], width)
        features = fitted.features if fitted else [f"x{i}" for i in range(width)]
        count = _write_dataset(opened, convert := Converter(estimator, wanted, Layout(features)), where)
        return count, read | {"notes": [*opened.notes, *notes]} | overview(convert, opened.X, count)

    file = rows_of(opened)
    layout, annotations = (
        layout_for(file, fitted, width, request),
        opened.annotations if isinstance(opened, Assay) else {},
    )
    find = Finder([*file.names, *annotations], file.where)
    kept = [find(name, "for --keep") for name in request.keep]
    dropped = [
        name for name in map(find.get, fitted.dropped if fitted else ()) if name is not None and name not in kept
    ]
    dropped += [find(name, "for --drop") for name in request.drop]
    convert = Converter(estimator, wanted, replace(layout, dropped=dropped), file.notation)
    share = checked_rows(width) / max(1, file.estimated_rows())
    if isinstance(opened, Assay) and convert.same_columns and where.suffix != ".npz":
        write_table([turned_back(samples := convert(file.read(), 0), opened, dropped)], where)
        count, seen = len(samples), [convert.sample(file.read(), share)]
    else:
        with display() as progress:
            count, seen = _write_table(file, convert, share, where, ray, progress)
    others = set(find.names) - {*layout.used, *dropped}
    read |= overview(convert, np.concatenate(seen), count)
    return count, read | {
        "columns_used": layout.used,
        "columns_carried": {n: layout.carried.get(n.strip(), "not in the model") for n in find.names if n in others},
        "columns_dropped": dropped,
        "notes": [*file.notes(), *notes],
    }


def _write_table(
    file: TableFile, convert: Converter, share: float, where: Location, ray: Any, progress: Progress
) -> tuple[int, list[np.ndarray]]:
    """Also returns the features of about this `share` of the rows."""
    seen: list[np.ndarray] = []

    def converted() -> Iterator[pa.Table]:
        done = 0
        for batch in file.batches():
            yield convert(batch, done)
            seen.append(convert.sample(batch, share))
            done += len(batch)

    def on_ray(engine: Any) -> tuple[int, list[np.ndarray]]:
        count = _on_ray(engine, file, convert, where)
        return count, list(engine.tables(file).map(partial(convert.sample, share=share), file.names))

    if where.suffix == ".npz":
        columns = dict(zip(file.names, file.read().columns, strict=True))
        unwanted = {*convert.layout.numeric, *convert.layout.dropped}
        ids = {f"column_{name}": _as_array(column) for name, column in columns.items() if name not in unwanted}
        return _write_dataset(Dataset(X := convert.features(columns), None, ids=ids), convert, where), [X]
    if not ray:
        return write_table(_reported(converted(), file, progress), where), seen
    next(converted())  # most bad input shows here, before Ray starts
    if not where.suffix and not where.is_unused():
        raise InputError(f"{where} is not an empty folder.")
    return execute(on_ray, ray, progress)


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    """Whole numbers with gaps stay whole."""
    gaps = column.null_count and pa.types.is_integer(column.type)
    return np.array(column.to_pylist(), object) if gaps else column.to_numpy()


def _reported(batches: Iterator[pa.Table], file: TableFile, progress: Progress) -> Iterator[pa.Table]:
    done, total = 0, file.estimated_rows()
    for batch in batches:
        done += len(batch)
        progress("rows", min(0.99, done / total))
        yield batch
    progress("rows", 1)


def _on_ray(engine: Any, file: TableFile, convert: Converter, where: Location) -> int:
    convert.estimator.set_params(device=engine.claim("auto"))
    tables = engine.tables(file, gpu=True)
    if where.suffix:
        return write_table(_reported(tables.batches(convert), file, engine.progress), where)
    marker = where / f"_unfinished-{secrets.token_hex(4)}"
    marker.write("")
    try:
        engine.check_visible(marker)
        engine.progress("rows", 0)
        tables.write(convert, where)
        engine.progress("rows", 1)
    except Exception:
        where.remove_folder()
        raise
    where.system.delete_file(marker.path)
    return int(open_table(where).estimated_rows())


def _write_dataset(data: Dataset, convert: Converter, where: Location) -> int:
    if not where.suffix:
        raise InputError("Only a table can be written as a folder of parts. Give --out a file name.")
    if where.suffix == ".h5ad":
        write_h5ad(data.annotated, *convert.answers(data.X), convert.same_columns, where)
        return data.X.shape[0]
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
        return data.X.shape[0]
    if data.test is not None:
        extras["split"] = np.where(data.test, "test", "train")
    carried = {name: pa.array(column) for name, column in extras.items()}
    size = max(256, BATCH_CELLS // data.X.shape[1])
    batches = (
        convert.table({name: column[i : i + size] for name, column in carried.items()}, data.X[i : i + size])
        for i in range(0, data.X.shape[0], size)
    )
    return write_table(batches, where)
