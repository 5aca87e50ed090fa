"""CSV and TSV as people save them. Arrow reads the cells, once the encoding, delimiter and header are known."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from classpull.data import cells
from classpull.data.numbers import Notation, notation_of
from classpull.errors import InputError
from classpull.io.formulas import names_as_column, unescaped
from classpull.io.header import HEAD_ROWS, NUMBER, Header, find_header
from classpull.io.location import Location

HEAD_CHARACTERS = 1 << 23


@dataclass
class Delimited:
    where: Location
    encoding: str
    delimiter: str
    header: Header
    lines_before_data: int
    line_bytes: float
    notation: Notation
    blank_rows: int = 0
    """Rows of empty cells that the last reading passed over."""

    @property
    def names(self) -> list[str]:
        return unescaped(names_as_column(list(self.header.columns.values()))).to_pylist()

    def batches(self) -> Iterator[pa.Table]:
        """Every cell as the text that it is, so that IDs such as 0007 survive."""
        keys, names, self.blank_rows = [str(i) for i in range(self.header.width)], self.names, 0
        try:
            reader = arrow_csv.open_csv(
                self.where.stream(),
                arrow_csv.ReadOptions(
                    skip_rows=self.lines_before_data,
                    column_names=keys,
                    block_size=max(1 << 21, 4096 * len(keys)),
                    encoding=self.encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(keys, pa.string()),
                    include_columns=[keys[i] for i in self.header.columns],
                ),
            )
            for batch in reader:
                table = without_blank_rows(pa.table([self._checked(column) for column in batch.columns], names))
                self.blank_rows += len(batch) - len(table)
                yield table
        except (pa.ArrowInvalid, UnicodeError) as error:
            if "Empty CSV" not in str(error):
                raise self._fault(str(error)) from None

    def _checked(self, array: pa.Array) -> cells.Column:
        column = pa.chunked_array([array])
        if not cells.contains(column, b"\n\r'"):
            return column
        if any(map(self._swallows_rows, column.filter(pc.match_substring_regex(column, "[\r\n]")).to_pylist())):
            raise self._fault("a quote is never closed.")
        return unescaped(column)

    def _swallows_rows(self, cell: str) -> bool:
        """Whether a cell holds whole rows, as one does whose quote was never closed, and not lines of prose."""
        breaks, between = len(re.findall(r"[\r\n]+", cell.strip())), self.header.width - 1
        if not breaks or (count := cell.count(self.delimiter)) < breaks * between:
            return False
        pieces = re.split(rf"[\r\n{self.delimiter}]", cell)
        numeric = sum(bool(NUMBER.fullmatch(piece.strip())) for piece in pieces)
        return 2 * numeric >= breaks or (count == breaks * between and (between > 3 or cell[-1] in "\r\n"))

    def _fault(self, otherwise: str) -> InputError:
        """Arrow counts no lines, so the file is read again to find the one at fault."""
        with _text(self.where, self.encoding) as text:
            reader, line, width = csv.reader(text, delimiter=self.delimiter), 1, self.header.width
            try:
                for row in reader:
                    if line > self.lines_before_data and "".join(row).strip():
                        if reader.line_num > line and (len(row) != width or any(map(self._swallows_rows, row))):
                            break
                        if len(row) != width:
                            return InputError(f"{self.where}, line {line}: Expected {width} columns, got {len(row)}.")
                    line = reader.line_num + 1
                else:
                    return InputError(f"Cannot read {self.where}: {otherwise}")
            except csv.Error:  # a cell past all reasonable size
                pass
        return InputError(f"{self.where}, line {line}: a quote opens and is never closed. Close or remove it.")


def open_delimited(where: Location) -> Delimited:
    lines: list[str] = []
    size, encoding = 0, _encoding(where)
    with _text(where, encoding) as text:
        while size < HEAD_CHARACTERS and len(lines) < HEAD_ROWS and (line := text.readline(4 * HEAD_CHARACTERS)):
            lines.append(line if lines else line.removeprefix("\ufeff"))
            size += len(line)
    if any("\0" in line for line in lines[:5]):
        raise InputError(f"{where} is not a text file. If it is a workbook, save it as .xlsx.")
    # With decimal commas the comma splits evenly too, so it comes last and loses a tie.
    scores = {option: _evenness(lines, option) for option in "\t;|,"}
    delimiter = max(scores, key=scores.__getitem__)
    if not scores[delimiter][0] and _evenness(lines, " ")[0] == len(lines):
        delimiter = " "
    try:
        rows = list(csv.reader(lines, delimiter=delimiter))
    except csv.Error as error:
        raise InputError(f"Cannot read {where} as a table: {error}. Is a quote never closed?") from None
    header = find_header(rows, where)
    reader = csv.reader(lines, delimiter=delimiter)
    list(islice(reader, header.first_row))
    notation = notation_of((cell for row in rows[header.first_row :] for cell in row[:100]), delimiter)
    return Delimited(where, encoding, delimiter, header, reader.line_num, size / len(lines), notation)


def _encoding(where: Location) -> str:
    """That of the first stretch that is not plain ASCII."""
    try:
        with where.stream() as stream:
            while (block := stream.read(1 << 20)) and block.isascii():
                pass
            while block[-1:] >= b"\x80" and (more := stream.read(2)):  # end between two characters
                block += more
    except OSError as error:
        raise InputError(f"Cannot read {where}: {error}") from None
    if not block:
        return "utf-8"
    from bs4 import UnicodeDammit

    return UnicodeDammit(block, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"


def _text(where: Location, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(where.stream(), encoding, errors="replace", newline="")


def _evenness(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows split into the commonest number of cells, unless that is one. Fewer stray quotes break a tie."""
    try:
        rows = [row for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip()]
    except csv.Error:  # a whole wide line as one cell
        return 0, 0
    width, count = (Counter(map(len, rows)).most_common(1) or [(1, 0)])[0]
    return (0 if width == 1 else count), -sum("".join(row).count('"') for row in rows)


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(" \t,;|\x1a") else "skip"


def without_blank_rows(table: pa.Table) -> pa.Table:
    blank = pa.scalar(True)
    for column in table.itercolumns():
        blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))
