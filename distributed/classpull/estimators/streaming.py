"""Fitting to tables that stay on a cluster. One worker gets a sample of bounded size, and the rest flows past.

Three passes read a table: one counts its labels, one takes the sample, and one checks and keeps all other rows.
"""

import re
import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from classpull import limits
from classpull.data import cells
from classpull.data.account import account
from classpull.data.blocks import Block, Rest
from classpull.data.gathering import gather
from classpull.data.labels import Labels, encode_labels, is_missing
from classpull.data.names import Finder
from classpull.data.rows import Rows
from classpull.data.survey import Survey
from classpull.errors import ClusterError, InputError
from classpull.estimators.fitting import Found
from classpull.io.dataset import Dataset, Request
from classpull.io.reading import as_dataset, in_memory, layout_for, read_unlabelled
from classpull.pipeline import Source
from classpull.recipes import MANY_LABELS

WHOLE_CELLS = 1 << 26
"""Up to this many, the sample is all the rows. A narrow row counts as LEAST_WIDTH cells."""
LEAST_WIDTH = 128
LABELLED_CELLS, MOST_LABELLED = 1 << 24, 20_000
UNLABELLED_CELLS, MOST_UNLABELLED = 1 << 25, 150_000
LEAST_OF_A_CLASS = 30


@dataclass(frozen=True)
class Draw:
    """Which of a table's rows join the sample. Each pass over the same batches draws the same rows."""

    tables: Any
    label: str | None
    values: pa.Array  # each distinct label, or one for all rows
    counts: np.ndarray
    known: np.ndarray  # whether rows with that value count as labelled
    rates: Any = 1.0

    @classmethod
    def of(cls, tables: Any, label: str | None, request: Request, known: bool) -> Draw:
        """`known` is for a table with no `label`."""
        if label is None:
            n_rows = sum(tables.map(len, tables.names[:1]))
            return cls(tables, None, pa.array([0]), np.array([n_rows]), np.array([known]))
        label, tally = Finder(tables.names, request.data)(label, "for the labels"), None
        for part in tables.map(lambda batch: pa.table(batch[label].value_counts().flatten(), ["value", "n"]), [label]):
            both = pa.concat_tables([tally, part], promote_options="permissive") if tally else part
            tally = both.group_by("value", use_threads=False).aggregate([("n", "sum")]).rename_columns(["value", "n"])
            limits.check("different labels", len(tally), 2 * limits.CLASSES, "classpull needs classes.")
        if tally is None:
            raise InputError(f"{request.data} has no rows.")
        unknown = is_missing(cells.labels(tally["value"]), request.unlabeled_value)
        return cls(tables, label, tally["value"].combine_chunks(), tally["n"].to_numpy(), ~unknown)

    def places(self, batch: pa.Table) -> np.ndarray:
        """Each row's place among the values."""
        if self.label is None:
            return np.zeros(len(batch), int)
        if (places := compute.index_in(batch[self.label].cast(self.values.type), self.values)).null_count:
            raise _unsteady()
        return places.to_numpy()

    def split(self, batch: pa.Table, sampled: bool) -> pa.Table:
        rng = np.random.default_rng([len(batch), zlib.crc32(repr(batch.slice(0, 1).to_pylist()).encode())])
        drawn = rng.random(len(batch)) < np.broadcast_to(self.rates, len(self.counts))[self.places(batch)]
        return batch.filter(drawn == sampled)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tables": None}  # workers need only the rule


def read_source(data: Any, more: Any, request: Request, whole: bool, engine: Any) -> tuple[Source, Found]:
    """`data` is in memory, or else like any `more` unlabelled rows a Parquet file or a Ray Dataset.

    `whole` asks for all rows in the sample, however many.
    """
    label = None if request.labels else request.label
    first = None if isinstance(data, Dataset) else Draw.of(engine.tables(data), label, request, known=True)
    second = None if more is None else Draw.of(engine.tables(more), None, request, known=False)
    draws = [draw for draw in (first, second) if draw]
    n_rows, width = sum(int(draw.counts.sum()) for draw in draws), max(len(draw.tables.names) for draw in draws)
    if whole := whole or bool(request.labels) or n_rows * max(width, LEAST_WIDTH) <= WHOLE_CELLS:
        limits.check_shape(n_rows, width)
    else:
        first, second = (draw and _thinned(draw, draws, width) for draw in (first, second))
    samples: list[list] = [
        draw.tables.kept(partial(draw.split, sampled=True)) if draw else [] for draw in (first, second)
    ]
    read = partial(_read_sample, None if first else data, first, second, request, len(samples[0]))
    try:
        rows, about = engine.run_pair(read, *samples[0], *samples[1], gpu=False)
    except InputError as error:
        raise error if whole else InputError(re.sub(r", data row \d+", "", str(error))) from None
    found, labels, converters, codes, groups = engine.get(about)
    sample = found.account["labelled_rows"], found.account["unlabelled_rows"]
    flows = [(draw.tables, convert) for draw, convert in zip((first, second), converters, strict=True) if draw]
    if whole or not (stream := engine.stream(flows)).pieces:
        return Source(rows, labels), found

    sizes = np.bincount(labels)
    if first:
        sizes = np.bincount(codes[first.known], first.counts[first.known]).astype(int)
    n_streamed, n_labelled = sum(piece.stop for piece in stream.pieces), int(sizes.sum()) - sample[0]
    rest = Rest(stream, sizes, n_labelled, n_streamed - n_labelled, groups)
    totals = {
        "labelled_rows": int(sizes.sum()),
        "unlabelled_rows": sample[1] + rest.n_unlabelled,
        "class_counts": dict(zip(found.account["classes"], sizes.tolist(), strict=False)),
        "sample": {"labelled_rows": sample[0], "unlabelled_rows": sample[1]},
    }
    return Source(rows, labels, rest), replace(found, account=found.account | totals)


def _thinned(draw: Draw, draws: list[Draw], width: int) -> Draw:
    """Few labels are all sampled. Of many, each class gets its share, but no less than a few rows."""
    labelled, unlabelled = (sum(d.counts[d.known == known].sum() for d in draws) for known in (True, False))
    rate = np.clip(LABELLED_CELLS // width, MANY_LABELS, MOST_LABELLED) / max(1, labelled)
    other = np.clip(UNLABELLED_CELLS // width, 1000, MOST_UNLABELLED) / max(1, unlabelled)
    return replace(draw, rates=np.where(draw.known, np.maximum(rate, LEAST_OF_A_CLASS / draw.counts), other))


def _read_sample(
    data: Any, first: Draw | None, second: Draw | None, request: Request, cut: int, *parts: pa.Table
) -> tuple[Rows, tuple]:
    """The sample's rows; and what was found, their labels, each table's converter, the values' classes and groups."""
    table, more = (in_memory(some, request) if some else None for some in (parts[:cut], parts[cut:]))
    if first:
        if table is None:
            raise InputError(f"{request.data} has no rows.")
        data = as_dataset(table, request)
    width, features = data.X.shape[1], []
    for file in (table, more):
        layout = file and layout_for(file, data.layout, width, request)
        features.append(file and layout and partial(layout.cells, notation=file.notation))
    unlabelled = (
        features[1](more.read()) if more and features[1] else None if second else read_unlabelled(request, data)
    )
    others = 0 if unlabelled is None else unlabelled.shape[0]
    labels = (
        Labels.absent(data.X.shape[0]) if data.y is None else encode_labels(data.y, request.unlabeled_value, others)
    )
    if unlabelled is not None:
        unlabelled = unlabelled.astype(np.result_type(unlabelled.dtype, np.float32), copy=False)
    rows, survey = (
        gather(data.X, labels, unlabelled, data.groups),
        Survey(data.layout, np.empty((0, width)), data.notes),
    )

    codes, group, groups = np.array([-1]), None, np.zeros(int(labels.known.sum()), np.uint64)
    if first and table:
        codes = np.full(len(first.counts), -1)
        codes[first.places(table.read())] = labels.codes
        if (codes[first.known] < 0).any():
            raise _unsteady()
        if group := request.group and table.finder.get(request.group):
            groups = _hashed(table.read(), group)[labels.known]
    converters = (
        partial(_block, first, features[0], codes, group),
        partial(_block, second, features[1], np.array([-1]), None),
    )
    found = Found(labels.classes, account(survey, labels, others), survey)
    return rows, (found, rows.labelled.labels, converters, codes, groups)


def _block(draw: Any, features: Any, codes: np.ndarray, group: str | None, batch: pa.Table) -> Block | None:
    if not len(batch := draw.split(batch, sampled=False)):
        return None
    return Block(features(batch), codes[draw.places(batch)], _hashed(batch, group))


def _hashed(batch: pa.Table, group: str | None) -> np.ndarray:
    if not group:
        return np.zeros(len(batch), np.uint64)
    names = batch[group].cast(pa.string()).fill_null("").to_numpy()
    return pd.util.hash_array(names) * (names != "")


def _unsteady() -> ClusterError:
    return ClusterError("The data gave other rows when it was read again. For a Dataset, call materialize() first.")
