"""Numbers as people write them: decimal commas, thousands marks, units, and words that stand for a value."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.names import loosely
from classpull.errors import InputError

MISSING = {"", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>"}
BLANKS = pa.array(sorted(MISSING | cells.MISSING_LABELS))
NAMED = {"true": 1.0, "false": 0.0} | {s + w: float(s + w) for s in ("", "+", "-") for w in ("inf", "infinity")}
SIGNS = "%‰$€£¥₹"
WRITTEN = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-]?) ?(?P<before>[{SIGNS}]|[A-Z]{{3}} |[A-Z]{{1,2}}\$)? ?(?P<inner_sign>[+-]?)"
    r"(?P<digits>[.,]?[0-9][0-9.,' ]*?)(?P<exponent>[eE][+-]?[0-9]+)?"
    rf" ?(?P<after>[{SIGNS}]|(?:[^\W\d_]|[°/])(?:[^\W\d]|[/^·]|(?<=[m^])[23]){{0,9}})?(?(open)\))"
)
TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f\u2009", "-'   ")
DIGITS = {
    mark: re.compile(rf"(\d+|[1-9]\d{{0,2}}([{other}]\d\d)*([{other}' ]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+")
    for mark, other in (".,", ",.")
}
"""For each decimal mark, the digits that it allows. Indian grouping, in twos, is among them."""
FLOATS = (pa.float64(), pa.float32())
NO_ROWS = np.empty(0, int)


@dataclass(frozen=True)
class Notation:
    """How a table writes its numbers."""

    decimal: str | None = "."
    """The decimal mark, for a column whose own cells do not show it. None: such a column is ambiguous."""
    shown: bool = False
    """Whether the user or some cell has shown the mark. If not, it is only the usual one for this kind of file."""
    values: Mapping[str, float | None] = field(default_factory=dict)
    """What words such as <LOD stand for. None is a missing cell."""


class Parsed(NamedTuple):
    values: np.ndarray  # (n,): NaN where a cell is missing or unreadable
    strays: np.ndarray = NO_ROWS  # the rows of the unreadable cells
    unit: str = ""
    ambiguous: bool = False  # whether the strays are unreadable only because 1.295 could be 1295


def notation_of(some_cells: Iterable[str], delimiter: str) -> Notation:
    """The decimal mark that a table's first cells show, or else the one that goes with its delimiter."""
    digits = [match["digits"] for cell in some_cells if (match := _written(cell))]
    shown = Counter(map(_shown_mark, digits))
    if shown["."] or shown[","]:
        return Notation("," if shown[","] > shown["."] else ".", shown=True)
    points, commas = (sum(mark in number for number in digits) for mark in ".,")
    if delimiter == ";":  # where semicolons are used a point groups thousands, but hardly in most of the cells
        return Notation("," if not points else "." if 2 * points > len(digits) else None)
    return Notation(None if commas and delimiter != "," else ".", shown=delimiter == ",")


def parse(column: Column, notation: Notation) -> Parsed:
    if cells.is_number(column):
        return Parsed((column if column.type in FLOATS else column.cast(pa.float64(), safe=False)).to_numpy())
    if not cells.is_text(column):
        return Parsed(np.full(len(column), np.nan), np.flatnonzero(column.is_valid()))
    if (values := _bare(column, notation)) is not None:
        return Parsed(values)
    words, places = cells.words(column)
    found = _parse_words(words, np.bincount(places), notation)
    return found._replace(values=found.values[places], strays=np.flatnonzero(np.isin(places, found.strays)))


def numbers(column: Column, name: str, parsed: Parsed, first_row: int | None = 0) -> np.ndarray:
    """The parsed values, unless a cell was unreadable or infinite. `first_row` counts the data rows before these."""
    if not len(wrong := parsed.strays if len(parsed.strays) else np.isinf(parsed.values).nonzero()[0]):
        return parsed.values
    cell = column[int(wrong[0])].as_py()
    if parsed.ambiguous:
        problem = "could have a decimal mark or a thousands mark. Say which mark is the decimal one with --decimal."
    elif len(parsed.strays):
        problem = (
            f"is not a plain number. Mend it, or say what it stands for: --value '{cell}=0', or --value '{cell}=' for "
            "a missing cell. If the column is not a measurement, fit with --categorical, --keep or --drop."
        )
    else:
        problem = "is infinite. Mend it or leave the cell empty. If the column is not a feature, fit with --keep."
    row = "" if first_row is None else f", data row {first_row + wrong[0] + 1}"
    raise InputError(f"Column {name!r}{row}: {cell!r} {problem}")


def _bare(column: Column, notation: Notation) -> np.ndarray | None:
    """The quick way, for a column of bare numbers and blanks that leaves no doubt."""
    sure = notation.decimal if notation.shown else None
    if notation.values or (sure != "." and cells.contains(column, b".")):
        return None
    if sure == ",":
        column = pc.replace_substring(column, ",", ".")
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.float64()).to_numpy()
    with suppress(pa.ArrowInvalid):
        trimmed = pc.ascii_trim_whitespace(column)
        return pc.if_else(pc.is_in(trimmed, BLANKS), None, trimmed).cast(pa.float64()).to_numpy()
    return None


def _written(cell: str) -> re.Match | None:
    return WRITTEN.fullmatch(cell.strip().translate(TYPOGRAPHY))


def _shown_mark(digits: str) -> str | None:
    """The decimal mark, if only one of the two makes a number of these digits."""
    allowed = [mark for mark in DIGITS if DIGITS[mark].fullmatch(digits)]
    return allowed[0] if len(allowed) == 1 else None


def _parse_words(words: list[str], counts: np.ndarray, notation: Notation) -> Parsed:
    named = dict.fromkeys(MISSING) | NAMED | {loosely(word): value for word, value in notation.values.items()}
    values, readable = np.full(len(words), np.nan), np.zeros(len(words), bool)
    matches = {}
    for i, word in enumerate(words):
        if (key := loosely(word)) in named:
            values[i], readable[i] = named[key], True
        elif match := _written(word):
            matches[i] = match

    units = {i: ((match["before"] or "") + (match["after"] or "")).strip() for i, match in matches.items()}
    unit = _common_unit(units, counts)
    matches = {i: match for i, match in matches.items() if units[i] in ("", unit)}
    shown = Counter(_shown_mark(match["digits"]) for match in matches.values())
    own = max(".,", key=shown.__getitem__) if shown["."] or shown[","] else "." if unit in ("$", "£") else None
    decimal = own or notation.decimal or "."
    for i, match in matches.items():
        if DIGITS[decimal].fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
            negative = match["open"] or "-" in match["sign"] + match["inner_sign"]
            values[i], readable[i] = float("-" * bool(negative) + digits + (match["exponent"] or "")), True

    marked = [i for i, match in matches.items() if readable[i] and re.search("[.,]", match["digits"])]
    if marked and not own and not notation.shown:
        bare = np.abs(values[np.setdiff1d(list(matches), marked)])
        if notation.decimal is None or (bare > 50 * np.abs(values[marked]).max()).any():  # 1.295 beside 888
            return Parsed(values, np.array(marked), unit, ambiguous=True)
    return Parsed(values, np.flatnonzero(~readable), unit)


def _common_unit(units: dict[int, str], counts: np.ndarray) -> str:
    """The unit or currency that most of the numbers have. Any other makes its cell unreadable."""
    rows: Counter[str] = Counter()
    for i, unit in units.items():
        rows[unit] += counts[i]
    unit = max(rows, key=rows.__getitem__, default="")
    return unit if 2 * rows[unit] > rows.total() else ""
