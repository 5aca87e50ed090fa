"""A Parquet file, or a folder of parts as one table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from classpull.data import cells
from classpull.data.names import Finder, abridged, check_distinct, loosely
from classpull.errors import InputError
from classpull.io.location import Location

SUFFIXES = (".parquet", ".pq")


class Part(NamedTuple):
    where: Location
    own_names: dict[str, str]  # the table's name for a column -> this part's
    keys: dict[str, str | None]  # the values of columns that its key=value folders give
    n_rows: int
    n_groups: int
    layout: int  # a hash of its schema


@dataclass(frozen=True)
class Parts:
    parts: list[Part]
    types: dict[str, pa.DataType]
    notes: list[str]

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts)

    @property
    def are_alike(self) -> bool:
        """Whether the parts hold all the columns themselves, with the same names and types."""
        return len({part.layout for part in self.parts}) == 1 and not any(part.keys for part in self.parts)

    def plain(self, table: pa.Table) -> pa.Table:
        """Some columns of parts that are alike, with the types that `batches` gives."""
        return self._unified(self.parts[0], table, table.column_names, len(table))

    def pieces(self) -> list[tuple[int, int]]:
        """Each row group, as its part's number and its own."""
        return [(i, group) for i, part in enumerate(self.parts) for group in range(part.n_groups)]

    def batches(self, size: int, piece: tuple[int, int] | None = None) -> Iterator[pa.Table]:
        for part in self.parts if piece is None else [self.parts[piece[0]]]:
            with _opened(part.where) as file:
                for group in range(part.n_groups) if piece is None else [piece[1]]:
                    for batch in file.iter_batches(size, [group]):
                        yield self._unified(part, pa.Table.from_batches([batch]), list(self.types), len(batch))

    def read(self, names: Sequence[str]) -> pa.Table:
        tables = []
        for part in self.parts:
            with _opened(part.where) as file:
                found = file.read([part.own_names[name] for name in names if name in part.own_names])
                tables.append(self._unified(part, found, names, part.n_rows))
        return pa.concat_tables(tables)

    def _unified(self, part: Part, table: pa.Table, names: Sequence[str], n_rows: int) -> pa.Table:
        found, columns = dict(zip(table.column_names, table.columns, strict=True)), []
        for name in names:
            if name in part.own_names:
                columns.append(cells.as_type(found[part.own_names[name]], self.types[name]))
            elif (key := part.keys.get(name)) is not None:
                columns.append(pa.repeat(pa.scalar(key).cast(self.types[name]), n_rows))
            else:
                columns.append(pa.nulls(n_rows, self.types[name]))
        return pa.table(columns, list(names))


def open_parquet(where: Location) -> Parts:
    files, notes = _part_files(where) if where.is_folder() else ({"": where}, [])
    parts: list[Part] = []
    kinds: dict[str, list[pa.DataType]] = {}
    for path, file in files.items():
        with _opened(file) as opened:
            schema, sizes = opened.schema_arrow, (opened.metadata.num_rows, opened.num_row_groups)
        check_distinct(schema.names, file)
        folders = [folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder]
        keys = {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, _, v in folders}
        types = {field.name: cells.plain_type(field.type) for field in schema}
        types |= {key: _key_type(value) for key, value in keys.items() if key not in types}
        # A name is another part's column in other case, unless this part has that column too.
        find = Finder([name for name in kinds if name not in types])
        usual = {name: name if name in kinds else find.get(name) or name for name in types}
        if len(set(usual.values())) < len(usual):
            raise InputError(f"{file} has several columns that differ only in case from one of an earlier part.")
        for name, kind in types.items():
            kinds.setdefault(usual[name], []).append(kind)
        parts.append(
            Part(
                file,
                {usual[n]: n for n in schema.names},
                {usual[k]: keys[k] for k in keys},
                *sizes,
                hash(str(schema.types) + str(schema.names)),
            )
        )
    if partial := [name for name, found in kinds.items() if len(found) < len(parts)]:
        notes.append(f"Some parts lack {abridged(partial)}, so those cells are missing.")
    return Parts(parts, {name: _common_type(name, found) for name, found in kinds.items()}, notes)


def _part_files(folder: Location) -> tuple[dict[str, Location], list[str]]:
    """The parts in their numbers' order, and a note on other files. Spark and Hive hide theirs by an underscore."""
    names = [name for name in folder.files() if not re.search(r"(^|/)_[^/=]*(/|$)", name)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    parts = {name: folder / name for name in names if loosely(name).endswith(SUFFIXES) or _is_parquet(folder / name)}
    if not parts:
        raise InputError(f"{folder} holds no finished Parquet parts.")
    others = [name for name in names if name not in parts]
    return parts, [f"Files that are not Parquet were not read: {abridged(others, 3)}."] if others else []


def _is_parquet(where: Location) -> bool:
    with where.open() as stream:
        return stream.read(4) == b"PAR1"


def _key_type(value: str | None) -> pa.DataType:
    return pa.null() if value is None else pa.int32() if re.fullmatch(r"0|-?[1-9]\d{0,8}", value) else pa.string()


def _common_type(name: str, kinds: list[pa.DataType]) -> pa.DataType:
    """The type that holds them all, which at worst is text."""
    if len(distinct := set(kinds)) == 1:
        return kinds[0]
    with suppress(pa.ArrowException):
        schemas = [pa.schema({name: kind}) for kind in distinct]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.float64() if pa.types.is_floating(common) else common
    if any(map(pa.types.is_nested, distinct)):
        raise InputError(f"Column {name!r} has types that cannot be joined: {abridged(distinct, show=str)}.")
    return pa.string()


@contextmanager
def _opened(where: Location) -> Iterator[parquet.ParquetFile]:
    try:
        with where.open() as stream:
            yield parquet.ParquetFile(stream, page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {where} as Parquet: {error}") from None
