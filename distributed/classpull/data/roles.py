"""What a column is, going by its name and its cells: a measurement, a category, or something to carry."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from classpull.data import cells
from classpull.data.cells import Column
from classpull.data.numbers import Parsed

NUMERIC, CATEGORY = "numeric", "category"
ID, CODES = "named like an ID", "codes"
MOST_LEVELS = 100
"""Text with more levels than this, or with fewer than two rows a level, is not taken for a category."""

_SUBJECTS = "row|sample|subject|patient|case|record|serial|participant|donor|specimen|animal|mouse|mrn|barcode"
_OTHERS = "customer|client|user|account|order|ticket|invoice|person|study|lab|tube|vial|well|plate|batch|run|pt|subj"
_NUMBER = r"[\s_.-]*(id|no\.?|nr\.?|num\.?|number|code|#)"
SURE_ID_NAME = re.compile(
    r"(?i:|unnamed: \d+|__index_level_\d+__|#|index|idx|(.*[\s_.-])?(id|uid|uuid|guid)|id[\s_.-].*)|.*[a-z]I[Dd]"
)
ID_NAME = re.compile(rf"(?i)no\.?|nr\.?|({_SUBJECTS})({_NUMBER}|[\s_.-]*index)?|({_OTHERS}){_NUMBER}")
DATE_NAME = re.compile(r"(?i)(.*[\s_.-])?(date|day|timestamp)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(?i)([a-z]+,? )?(\d{{1,4}}([./-])\d{{1,2}}\3\d{{1,4}}|\d{{1,2}}\w{{0,2}}[ ./-]+{_MONTH}|{_MONTH}[ ./-]+\d"
    r"|(19|20)\d\d[/-][01]\d$|[01]?\d/(19|20)\d\d$|\d{1,2}:\d\d)"
)
MARKER = re.compile(
    r"(?i)[<>≤≥].*|.*\b(u?l?lo[dq]|bdl|blq|bql|below|above|undetermined|(not |un|non-?)detect\w*)\b.*"
    r"|n[./ ]*[dq]\.?|#.*[!?]"
)
"""What laboratories and spreadsheets write where they have no number."""
NEARLY_A_NUMBER = re.compile(r"[$€£<>~(+\-\s]*[$€£]?\d[\d.,'\s]*([%)$€£*\-]|\s\D{1,8})?")


def role_of(name: str, column: Column, parsed: Parsed) -> str:
    """NUMERIC, CATEGORY, or the reason why the column is only carried. A NUMERIC column may hold stray words."""
    if not cells.is_text(column) and not cells.is_number(column):
        return "dates" if pa.types.is_temporal(column.type) else "neither numbers nor text"
    if not len(parsed.strays):
        empty = not pa.types.is_floating(column.type) and np.isnan(parsed.values[0]) and np.isnan(parsed.values).all()
        return "empty" if empty else _id_reason(name, column, parsed.values[: 1 << 20]) or NUMERIC
    levels = cells.level_counts(column)
    if SURE_ID_NAME.fullmatch(name) or (ID_NAME.fullmatch(name) and len(levels) > 5):
        return ID
    some = list(levels)[:200]
    if 2 * sum(levels[word] for word in some if DATE.match(word)) > sum(levels[word] for word in some):
        return "dates"
    if parsed.ambiguous or _is_measurement(parsed, Counter(cells.level_counts(column.take(parsed.strays)))):
        return NUMERIC
    if len(levels) < 2:
        return "one value"
    sentences = 2 * sum(word.count(" ") > 1 and levels[word] == 1 for word in some) > len(some)
    if len(levels) <= min(MOST_LEVELS, sum(levels.values()) / 2) and not sentences:
        return CATEGORY
    return CODES if 2 * sum(any(map(str.isdigit, word)) for word in some) > len(some) and not sentences else "free text"


def is_whole(values: np.ndarray) -> bool:
    """The first value alone settles it for nearly every column of measurements."""
    return not (np.floor(values[0]) < values[0] or (np.floor(values) < values).any())


def _id_reason(name: str, column: Column, values: np.ndarray) -> str | None:
    """Why a column of numbers is an identifier, if it is. As a feature it could give the label away."""
    if not is_whole(values):
        return None
    if SURE_ID_NAME.fullmatch(name) or ID_NAME.fullmatch(name):
        return ID
    if DATE_NAME.fullmatch(name) and np.fmin.reduce(values) > 10_000:
        return "named like a date"
    if cells.is_text(column) and _has_leading_zeros(column):
        return "leading zeros"
    if len(values) >= 12:
        steps = np.diff(values)
        spans_the_rows = np.ptp(values) == len(values) - 1
        if (steps > 0).all() or (steps < 0).all() or (spans_the_rows and len(np.unique(values)) == len(values)):
            return "numbers the rows"
    return None


def _has_leading_zeros(column: Column) -> bool:
    head = pc.ascii_trim_whitespace(column.slice(0, 5000))
    zeros = pc.unique(head.filter(pc.starts_with(head, "0"))).to_pylist()
    return any(len(word) > 1 and word.isdigit() for word in zeros)


def _is_measurement(parsed: Parsed, strays: Counter[str]) -> bool:
    """Whether a column with both numbers and words is meant as numbers, and not as codes or as a category."""
    found = parsed.values[np.isfinite(parsed.values)]
    if not len(found):
        return False
    distinct, rows, whole = len(np.unique(found)), len(found) + strays.total(), is_whole(found)
    markers = [word for word in list(strays)[:1000] if MARKER.fullmatch(word)]
    coded = [word for word in strays if re.search(r"\d", word) and not NEARLY_A_NUMBER.fullmatch(word)]
    if whole and len(set(coded) - set(markers)) >= 3 and 20 * sum(strays[word] for word in coded) >= rows:
        return False  # such as 113803 and PC 17599
    if 2 * sum(strays[word] for word in markers) > strays.total():
        return True
    are_levels = all(count >= max(3, rows / 50) or re.fullmatch(r"\d+\+", word) for word, count in strays.items())
    if whole and distinct + len(strays) <= 12 and are_levels:
        return False  # such as 2, 4 and more
    near = sum(count for word, count in strays.items() if NEARLY_A_NUMBER.fullmatch(word))
    return 2 * (len(found) + near) >= rows or (distinct >= 3 and len(strays) <= 5)
