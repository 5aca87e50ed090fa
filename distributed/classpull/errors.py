"""The errors that callers can tell apart."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class _WithoutKeys(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(re.sub(r"""\w+://[^\s'"]+""", lambda uri: without_keys(uri[0]), message))


class InputError(_WithoutKeys, ValueError):
    """The data, a file or a setting cannot be used. The message names the cause."""


class CellTypeError(InputError, TypeError):
    """A cell holds something other than a number or text. scikit-learn's callers expect a TypeError for that."""


class ClusterError(_WithoutKeys, RuntimeError):
    """The cluster cannot run the work: it is unreachable, or lacks resources or shared storage."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of a library that only one kind of data needs."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"This needs {error.name}. In a clone of classpull, run: pip install '.[{extra}]'") from None


def without_keys(path: str) -> str:
    """A path or URI to print, without any keys that it holds."""
    return re.sub(r"(?<=://)([^/:]*:[^?]*|[^/]*)@|\?.*", "", path).rstrip("/") if "://" in path else path.rstrip("/")


def did_you_mean(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    close = difflib.get_close_matches(word, list(known), 1, likeness)
    return f" Did you mean {close[0]!r}?" if close else ""
