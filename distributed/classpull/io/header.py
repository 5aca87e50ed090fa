"""Finding a sheet's header: below any title, and perhaps not there at all."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from classpull import limits
from classpull.data.numbers import MISSING
from classpull.errors import InputError

HEAD_ROWS = 200
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class Header(NamedTuple):
    first_row: int  # of the data
    width: int
    columns: dict[int, str]  # place -> name, without the columns that are wholly blank
    named: bool  # if not, the names are made up
    notes: list[str]


def find_header(rows: Sequence[Sequence[str]], where: object) -> Header:
    """The header, given the first rows as text."""
    filled = [len(row) - list(map(str.strip, row)).count("") for row in rows]
    if not any(filled):
        raise InputError(f"{where} is empty.")
    most = max(filled)
    place = next(i for i, count in enumerate(filled) if count >= max(1, min(most - 1, most * 0.8), min(most, 2)))
    names, below = list(rows[place]), [row for row in rows[place + 1 :] if any(row)]
    if below and all(len(row) == len(names) + 1 for row in below):
        # Either a delimiter ends each row, or the row names have no heading, as R writes them.
        names = ["", *names] if any(row[-1].strip() for row in below) else [*names, ""]
    limits.check("columns", len(names), limits.COLUMNS)
    used = [i for i, name in enumerate(names) if name.strip() or any(i < len(row) and row[i].strip() for row in below)]

    if _is_data(names, below):
        while place and len(rows[place - 1]) == len(names) and _only_numbers(rows[place - 1]):
            place -= 1
        note = "The file has no header, so its columns are named column1, column2 and so on."
        return Header(place, len(names), {i: f"column{i + 1}" for i in used}, False, [note, *_title(rows[:place])])
    unnamed = [i for i in used if not names[i].strip()]
    columns = {i: names[i] for i in used} | {i: f"Unnamed: {i}" for i in unnamed[1:]}
    return Header(place + 1, len(names), columns, True, _title(rows[:place]))


def _title(rows: Sequence[Sequence[str]]) -> list[str]:
    lines = [" ".join(cell.strip() for cell in row).strip() for row in rows if "".join(row).strip()]
    count = f"{len(lines)} line{'s' * (len(lines) > 1)}"
    return [f"{count} at the top, from {lines[0][:40]!r}, did not count as rows."] if lines else []


def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell := cell.strip()) else np.nan


def _only_numbers(row: Sequence[str]) -> bool:
    return all(NUMBER.fullmatch(cell.strip()) or cell.strip().lower() in MISSING for cell in row)


def _is_data(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row is like those below it. Numbers can be names too, as wavelengths are."""
    below = [row for row in below if len(row) == len(first)]
    heads, outside, new_words, measured = [], [], 0, 0
    for i in sorted({*range(min(len(first), 200)), *range(len(first))[-5:]}):
        cell, others = first[i].strip(), [row[i].strip() for row in below]
        values = np.array([value for other in others if not np.isnan(value := _number(other))])
        if not np.isnan(head := _number(cell)):
            heads.append(head)
            outside.append(len(values) > 3 and abs(head - np.median(values)) > 4 * np.ptp(values))
            measured += bool(head % 1) and not outside[-1]
        elif cell.lower() not in MISSING and cell not in others:
            if len(values) and 2 * len(values) > len(others):
                return False
            new_words += not re.search(r"\d", cell)
    if new_words and measured < max(2, len(heads) / 2):
        return False
    steps = np.diff(heads)
    numbered = heads[:2] in ([0, 1], [1, 2]) and (steps == 1).all()
    even = len(steps) >= 2 and steps[0] != 0 and np.allclose(steps, steps[0])
    # A spectrum can rise all the way too, but then so does the next one.
    second = np.diff([value for cell in below[0][:200] if not np.isnan(value := _number(cell))]) if below else steps
    axis = len(steps) >= 7 and abs(np.sign(steps).sum()) == len(steps) and abs(np.sign(second).sum()) < len(second) - 2
    return bool(heads) and not (numbered or even or axis or 2 * sum(map(bool, outside)) >= len(outside))
