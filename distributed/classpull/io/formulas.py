"""Keeping text in a CSV file from running as a spreadsheet's formula, by the apostrophe that spreadsheets use."""

import pyarrow as pa
from pyarrow import compute as pc

from classpull.data import cells
from classpull.data.cells import Column

STARTS = r"^'*\s*[=+@-]"
HARMLESS = r"^'*\s*[+-]+(/[+-]+| ?\pL+| ?[$€£]?[\d.,]+([eE][+-]?\d+)? ?[%\pL]*)?\s*$"
"""Signs, -ve, and numbers."""


def _is_formula(column: Column) -> Column:
    """Also text that would be one without its leading apostrophes, so that escaping can be undone."""
    return pc.and_not(pc.match_substring_regex(column, STARTS), pc.match_substring_regex(column, HARMLESS))


def escaped(column: Column) -> Column:
    if not cells.contains(column, b"=+-@"):
        return column
    return pc.if_else(_is_formula(column), pc.binary_join_element_wise("'", column, ""), column)


def unescaped(column: Column) -> Column:
    if not cells.contains(column, b"'"):
        return column
    return pc.if_else(
        pc.and_(pc.starts_with(column, "'"), _is_formula(column)), pc.utf8_slice_codeunits(column, 1), column
    )


def names_as_column(names: list[str]) -> Column:
    return pa.chunked_array([names], pa.string())
