"""Writing tables batch by batch. A file appears only once it is whole."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from classpull.errors import InputError
from classpull.io.formulas import escaped, names_as_column
from classpull.io.location import Location
from classpull.io.workbook import write_workbook

TABLE_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet")
FORMATS = (*TABLE_FORMATS, ".npz", ".h5ad")


def check_output(out: Location, *inputs: str | None) -> None:
    for given in (Location.of(path) for path in inputs if path):
        if given.exists() and (out.contains(given) or (given.contains(out) and out.suffix in (".parquet", ""))):
            raise InputError(f"--out {out} would overwrite or mix with the input {given}. Choose another path.")


def check_free(files: Iterable[Location], overwrite: bool) -> None:
    if not overwrite and (taken := next((file for file in files if file.exists()), None)):
        raise InputError(f"{taken} already exists. Pass --overwrite to replace it, or choose another --out.")


def write_table(batches: Iterable[pa.Table], where: Location) -> int:
    """Returns the number of rows."""
    stream_of_batches = map(_for_text, batches) if where.suffix in (".csv", ".tsv") else iter(batches)
    first, count = next(stream_of_batches), 0

    def counted() -> Iterable[pa.Table]:
        nonlocal count
        for batch in chain([first], stream_of_batches):
            count += len(batch)
            yield batch

    with where.writing() as stream:
        if where.suffix == ".xlsx":
            write_workbook(counted(), stream)
            return count
        if where.suffix == ".parquet":  # a dictionary for measured numbers costs time and saves nothing
            texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
            writer = parquet.ParquetWriter(stream, first.schema, use_dictionary=texts)
        else:
            options = csv.WriteOptions(delimiter="\t" if where.suffix == ".tsv" else ",")
            writer = csv.CSVWriter(stream, first.schema, write_options=options)
        with writer:
            for batch in counted():
                writer.write_table(batch)
    return count


def _for_text(batch: pa.Table) -> pa.Table:
    """The batch with no cell or name that a spreadsheet would run."""
    columns = batch.columns
    for i, kind in enumerate(batch.schema.types):
        if kind == pa.string():
            columns[i] = escaped(columns[i])
        elif pa.types.is_nested(kind) or "binary" in str(kind):
            raise InputError(f"Column {batch.field(i).name!r} holds {kind}. Write Parquet, or --drop it.")
    return pa.table(columns, escaped(names_as_column(batch.column_names)).to_pylist())


def write_npz(arrays: dict[str, np.ndarray], where: Location) -> None:
    """Objects become text, with "" where one is missing, so that the file needs no pickle."""
    for name, array in arrays.items():
        if array.dtype == object:
            arrays[name] = np.array(["" if value is None else str(value) for value in array])
    with where.writing() as stream:
        np.savez(stream, allow_pickle=False, **arrays)
