"""DATA, in any of its formats."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from classpull.data import cells
from classpull.data.labels import number_labels
from classpull.data.layout import Layout
from classpull.data.names import Finder
from classpull.data.survey import CATEGORICAL, DROP, GROUP, KEEP, LABEL, USE, Columns, survey
from classpull.errors import InputError, did_you_mean, without_keys
from classpull.io import arrays, images
from classpull.io.annotated import read_h5ad
from classpull.io.assays import ANNOTATION, Assay, open_assay
from classpull.io.dataset import Dataset, Request
from classpull.io.location import Location
from classpull.io.sheets import match_sheet
from classpull.io.tables import TableFile, is_table, open_table
from classpull.io.worklists import filled_in, is_worklist, label_column

Opened = TableFile | Assay | Dataset


def open_data(request: Request, like: Layout | None = None, image_shape: tuple[int, ...] | None = None) -> Opened:
    """A table, still unread, or the contents of any other format. Image files are resized to `image_shape`."""
    if request.data in arrays.NAMES and not Path(request.data).exists():
        return arrays.read_named(request.data)
    where = Location.of(request.data)
    if not where.exists():
        advice = did_you_mean(request.data, arrays.NAMES)
        raise InputError(f"There is no file, folder or dataset named {request.data!r}.{advice}")
    if is_table(where):
        return _open_table(where, request, like or Layout())
    if where.suffix == ".npz":
        return arrays.read_npz(where)
    if where.suffix == ".h5ad":
        return read_h5ad(where, request).matched(like, where)
    if arrays.is_idx(where):
        return arrays.read_idx(where)
    if where.is_folder() or where.suffix in images.SUFFIXES:
        return images.read_images(where, image_shape)
    raise InputError(
        f"Cannot tell the format of {where}. Use .csv, .tsv, .xlsx, .parquet, .npz, .h5ad, an image or a folder."
    )


def _open_table(where: Location, request: Request, like: Layout) -> TableFile | Assay:
    file = _as_requested(open_table(where), request)
    if not (like.transposed if request.transpose is None else request.transpose):
        return file
    known = [name for name, reason in like.carried.items() if reason == ANNOTATION]
    return open_assay(file, [*request.keep, *request.drop, *like.dropped, *known])


def _as_requested(file: TableFile, request: Request) -> TableFile:
    notation = replace(file.notation, values=request.values)
    return replace(
        file, notation=replace(notation, decimal=request.decimal, shown=True) if request.decimal else notation
    )


def in_memory(parts: Sequence[pa.Table], request: Request) -> TableFile:
    """Rows of DATA that something else has read."""
    table = pa.concat_tables(parts, promote_options="permissive")
    return _as_requested(
        TableFile(cast(Location, without_keys(request.data)), table.column_names, table, typed_by_hand=False), request
    )


def rows_of(opened: TableFile | Assay) -> TableFile:
    return opened.samples if isinstance(opened, Assay) else opened


def read_dataset(request: Request) -> Dataset:
    return as_dataset(open_data(request), request)


def _label_files(request: Request) -> tuple[TableFile | None, list[TableFile]]:
    """The file of --labels that goes by ID, and those that `suggest` or `audit` wrote."""
    files = [open_table(Location.of(path)) for path in request.labels]
    if len(by_id := [file for file in files if not is_worklist(file)]) > 1:
        raise InputError(f"{by_id[0].where} and {by_id[1].where} both give labels by ID. Join them into one file.")
    return next(iter(by_id), None), [file for file in files if is_worklist(file)]


def _labelled_arrays(data: Dataset, request: Request) -> Dataset:
    for option in (GROUP, KEEP, DROP, USE, CATEGORICAL, "transpose"):
        if getattr(request, option) and not (option == GROUP and data.groups is not None):
            raise InputError(f"--{option} applies to tables, and {request.data} is not one.")
    (by_id, worklists), y, notes = _label_files(request), data.y, list(data.notes)
    ids = Columns(
        request.data, list(data.ids), data.X.shape[0], lambda names: (pa.chunked_array([data.ids[n]]) for n in names)
    )
    if by_id and not data.ids:
        raise InputError(f"{request.data} has no IDs, so --labels takes only a file that suggest or audit wrote.")
    if by_id:
        sheet = match_sheet(ids, by_id, request.label, ())
        y, notes = cells.labels(sheet.columns[sheet.label]), notes + sheet.notes
    y, more = filled_in(y, ids, worklists, request.label) if worklists else (y, [])
    return replace(data, y=y, notes=notes + more)


def as_dataset(opened: Opened, request: Request) -> Dataset:
    if isinstance(opened, Dataset):
        return _labelled_arrays(opened, request)

    file = rows_of(opened)
    table, find, annotations = file.columns(), file.finder, opened.annotations if isinstance(opened, Assay) else {}
    sheet, decimal, (by_id, worklists) = None, file.notation.decimal, _label_files(request)
    label = request.label or (label_column(worklists[0], None) if worklists and not by_id else request.label)
    if by_id:
        others = [*request.keep, *request.drop, *filter(None, [request.group])]
        sheet = match_sheet(table, by_id, label, others)
    in_sheet, in_annotations = Finder(list(sheet.columns if sheet else ())), Finder(list(annotations))

    roles = {sheet.key: KEEP} if sheet else {}
    for role in (KEEP, DROP, USE, CATEGORICAL):
        for name in getattr(request, role):
            elsewhere = in_sheet.get(name) is not None or in_annotations.get(name) is not None
            if find.get(name) is not None or not (elsewhere and role in (KEEP, DROP)):
                roles[find(name, f"for --{role}")] = role
    y = groups = None
    if request.group and sheet and find.get(request.group) is None and (name := in_sheet.get(request.group)):
        groups = cells.labels(sheet.columns[name])
    elif request.group:
        roles[name := find(request.group, "for --group")] = GROUP
        groups = cells.labels(table.column(name), decimal)
    if sheet:
        y = cells.labels(sheet.columns[sheet.label])
        roles |= {} if (copy := find.get(sheet.label)) is None else {copy: LABEL}
    elif label is not None and not ((worklists or request.label_may_be_new) and find.get(label) is None):
        roles[name := find(label, "for --label")] = LABEL
        y = cells.labels(table.column(name), decimal)
    y, notes = filled_in(y, table, worklists, label) if worklists else (y, sheet.notes if sheet else [])

    classes = None if y is None else number_labels(y, request.unlabeled_value).codes
    found = survey(table, roles, classes, labels_apart=bool(sheet), grouped=groups is not None)
    assert found.layout is not None
    layout = replace(found.layout, transposed=isinstance(opened, Assay))
    for name in annotations:
        if Finder(request.drop).get(name) is None:
            layout.carried[name.strip()] = ANNOTATION
        else:
            layout.dropped.append(name.strip())
    return Dataset(found.X, y, groups, layout=layout, notes=[*file.notes(), *notes, *found.notes])


def read_unlabelled(request: Request, like: Dataset) -> Any:
    """The features of --unlabeled, laid out as those of `like` are. Labels and any test split are ignored.

    What was passed over in reading them is added to the notes of `like`.
    """
    if not request.unlabeled:
        return None
    opened = open_data(replace(request, data=request.unlabeled, label=None, group=None), like.layout, like.image_shape)
    if isinstance(opened, Dataset):
        check_width(request.unlabeled, opened.X.shape[1], like.X.shape[1])
        X, notes = (opened := opened.training_part()).X, opened.notes
    else:
        file, parts = rows_of(opened), []
        layout, done = layout_for(file, like.layout, like.X.shape[1], request), 0
        for batch in file.batches():
            parts.append(layout.matrix(dict(zip(batch.column_names, batch.columns, strict=True)), file.notation, done))
            done += len(batch)
        X, notes = np.concatenate(parts), file.notes()
    like.notes += [f"In the unlabelled data: {note}" for note in notes]
    return X


def layout_for(file: TableFile, fitted: Layout | None, width: int, request: Request) -> Layout:
    """Where a table has a model's features: by name, or in order if the model knows no names."""
    if fitted is not None:
        return fitted.matched(file.finder)
    head, find = replace(file, content=next(file.batches())).columns(), file.finder
    roles = {found: KEEP for name in (*request.keep, *request.drop) if (found := find.get(name)) is not None}
    if not file.named and len(file.names) - len(roles) == width:
        roles = dict.fromkeys(file.names, USE) | roles
    layout = survey(head, roles, None, load=False).layout
    assert layout is not None
    check_width(file.where, len(layout.numeric), width, " Name the other columns with --keep or --drop.")
    return Layout(layout.numeric, units=layout.units).matched(find)


def check_width(data: object, found: int, wanted: int, advice: str = "") -> None:
    if found != wanted:
        raise InputError(f"{data} has {found:,} feature columns, but the model takes {wanted:,}.{advice}")
