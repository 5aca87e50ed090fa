"""Matching names as people type them, and listing them in messages."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from classpull.errors import InputError, did_you_mean

NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?")


def _tidy(word: str) -> str:
    """With single spaces, and one form for each accented letter: a Mac's file names have another."""
    return " ".join(unicodedata.normalize("NFC", word).split())


def loosely(name: str) -> str:
    """A name without its case, its padding, its underscores, or a number's trailing zeros."""
    name = _tidy(name.replace("_", " ")).casefold()
    if (number := NUMBER.fullmatch(name)) and number[2]:
        return name.replace(",", ".").rstrip("0").rstrip(".")
    return name


class Finder:
    """Looks a name up among `names`: exactly if possible, and otherwise loosely."""

    def __init__(self, names: Sequence[str], where: object = "The table") -> None:
        self.names, self.where = names, where
        self.exact = {name.strip(): name for name in names}

    @cached_property
    def loose(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self.names:
            alike.setdefault(loosely(name), []).append(name)
        return alike

    def get(self, wanted: str) -> str | None:
        if wanted.strip() in self.exact:
            return self.exact[wanted.strip()]
        alike = self.loose.get(loosely(wanted), [])
        return alike[0] if len(alike) == 1 else None

    def __call__(self, wanted: str, purpose: str) -> str:
        if (found := self.get(wanted)) is None:
            listed = f" Its columns are {abridged(self.names)}."
            raise InputError(
                f"{self.where} has no column {wanted!r} {purpose}.{did_you_mean(wanted, self.names[:5000]) or listed}"
            )
        return found


def check_distinct(names: Iterable[str], where: object) -> None:
    if twice := [name for name, count in Counter(name.strip() for name in names).items() if count > 1]:
        raise InputError(f"{where} has more than one column named {twice[0]!r}. Give each its own name.")


def usual_spellings(counts: dict[str, int]) -> dict[str, str]:
    """Each word's commonest spelling, where words differ only in padding, or as Tumor, tumor and TUMOR do.

    Case can carry meaning, as in the letters A and a or the genotypes AA, Aa and aa. So a word of one or two
    letters is taken for a slip only if it is rare beside the other, and AaBb never is.
    """
    alike: dict[str, list[str]] = {}
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        alike.setdefault(_tidy(word).casefold(), []).append(word)
    spellings: dict[str, str] = {}
    for key, words in alike.items():
        tidy = [_tidy(word) for word in words]
        ordinary = all(word in (word.lower(), word.upper(), word.title(), word.capitalize()) for word in tidy)
        short = sum(map(str.isalpha, key)) < 3 and key not in ("no", "ok")
        slips = ordinary and (not short or (len(words) == 2 and 4 * counts[words[1]] < counts[words[0]]))
        spellings |= {word: tidy[0] if slips else own for word, own in zip(words, tidy, strict=True)}
    return spellings


def abridged(names: Iterable[object], most: int = 8, show: Callable[[object], str] = repr) -> str:
    shown = [show(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
