"""CSV and TSV as people save them: the delimiter, the decimal mark, and where the header is."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from classpull import limits
from classpull.errors import InputError
from classpull.io.location import Location

HEAD_ROWS, HEAD_CHARACTERS = 200, 1 << 23
DECIMAL_COMMA = re.compile(r"[+\-\N{MINUS SIGN}]?\d+,\d+([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
DECIMAL_POINT = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    lines_before_data: int
    line_bytes: float
    width: int
    columns: dict[int, str]  # place -> name, without the columns that are wholly blank


def find_header(rows: Sequence[Sequence[str]], where: Location) -> tuple[int, dict[int, str]]:
    """The header's place among a sheet's first rows, past any title, and its columns."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError(f"{where} is empty.")
    most = max(filled)
    place = next(i for i, count in enumerate(filled) if count >= max(1, min(most - 1, most * 0.8), min(most, 2)))
    header, below = list(rows[place]), [row for row in rows[place + 1 :] if any(row)]
    if below and all(len(row) == len(header) + 1 for row in below):
        # Either a delimiter ends each row, or the row names have no heading, as R writes them.
        header = ["", *header] if any(row[-1].strip() for row in below) else [*header, ""]
    limits.check("columns", len(header), limits.COLUMNS)
    used = [name.strip() or any(i < len(row) and row[i].strip() for row in below) for i, name in enumerate(header)]
    return place, {i: name for i, name in enumerate(header) if used[i]}


def sniff(where: Location) -> Dialect:
    lines: list[str] = []
    size = 0
    try:
        with io.TextIOWrapper(where.system.open_input_stream(where.path), "utf-8-sig", newline="") as text:
            while size < HEAD_CHARACTERS and len(lines) < HEAD_ROWS and (line := text.readline(4 * HEAD_CHARACTERS)):
                lines.append(line)
                size += len(line)
        # With decimal commas the comma splits evenly too, so it comes last and loses a tie.
        delimiter = max("\t;|,", key=lambda option: _evenness(lines, option))
        rows = list(csv.reader(lines, delimiter=delimiter))
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(f"Cannot read {where} as a table: {error}") from None
    place, columns = find_header(rows, where)
    reader = csv.reader(lines, delimiter=delimiter)
    list(islice(reader, place + 1))
    width = max(len(rows[place]), *(len(row) for row in rows[place + 1 : place + 2] or [[]]), max(columns) + 1)
    cells = [cell.strip() for row in rows[place + 1 :] for cell in row[:200]]
    return Dialect(delimiter, decimal_mark(cells, delimiter), reader.line_num, size / len(lines), width, columns)


def _evenness(lines: list[str], delimiter: str) -> float:
    """The share of lines that split into the commonest number of cells, unless that is one."""
    try:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip())
    except csv.Error:  # a whole wide line as one cell
        return 0
    width, count = (widths.most_common(1) or [(1, 0)])[0]
    return 0 if width == 1 else min(count / widths.total(), 0.7)


def decimal_mark(cells: list[str], delimiter: str) -> str:
    """A comma only where the cells show it: 1,234 alone could as well be a thousand."""
    commas = [cell for cell in cells if DECIMAL_COMMA.fullmatch(cell)]
    points = sum(bool(DECIMAL_POINT.fullmatch(cell)) for cell in cells)
    certain = delimiter == ";" or not all(THOUSANDS.fullmatch(cell) for cell in commas)
    return "," if len(commas) > points and certain else "."


def read_batches(where: Location, dialect: Dialect) -> Iterator[pa.Table]:
    """Every cell as the text that it is, so that IDs such as 0007 survive."""
    keys = [str(i) for i in range(dialect.width)]
    try:
        reader = arrow_csv.open_csv(
            where.system.open_input_stream(where.path),
            arrow_csv.ReadOptions(
                skip_rows=dialect.lines_before_data, column_names=keys, block_size=max(1 << 21, 4096 * len(keys))
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()), include_columns=[keys[i] for i in dialect.columns]
            ),
        )
        for batch in reader:
            yield without_blank_rows(pa.Table.from_batches([batch]).rename_columns(list(dialect.columns.values())))
    except pa.ArrowInvalid as error:
        if "Empty CSV" not in str(error):
            raise InputError(f"Cannot read {where}: {error}") from None


def _skip_if_blank(row: arrow_csv.InvalidRow) -> str:
    return "error" if row.text.strip(" \t,;|\x1a") else "skip"


def without_blank_rows(table: pa.Table) -> pa.Table:
    blank = pa.scalar(True)
    for column in table.itercolumns():
        blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))
