"""A run's unfinished work, kept where a rerun with the same data and settings finds it."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from classpull import __version__
from classpull.data.rows import Rows
from classpull.io.location import Location
from classpull.io.model_file import from_bytes, to_bytes
from classpull.numerics.parts import Part, Tensors, describe, rebuild

FOLDER = "classpull-checkpoints"


def fingerprint(rows: Rows, *settings: object) -> str:
    """The same in every process, so without the addresses that a function's repr has."""
    digest = hashlib.sha256(re.sub(r" at 0x\w+", "", repr((__version__, settings))).encode())
    tables = [rows.all_labels, rows.all_groups, rows.numbers, rows.weights]
    for block in rows.blocks:
        tables += [block] if isinstance(block, np.ndarray) else [block.data, block.indices, block.indptr]
    for table in tables:
        digest.update(repr((table.shape, table.dtype)).encode())
        digest.update(np.ascontiguousarray(table).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:20]


def forget(folder: Location, name: str) -> None:
    """Remove one run's unfinished work from below `folder`, and leave that of any other."""
    (folder / FOLDER / name).remove_folder()
    (folder / FOLDER).remove_if_empty()


@dataclass(frozen=True)
class Checkpoints:
    """Named sets of tensors in one folder. With no folder, nothing is kept."""

    folder: Location | None = None

    def load(self, name: str) -> Tensors | None:
        return saved[0] if (saved := self._read(name)) else None

    def save(self, name: str, tensors: Tensors, description: Any = None) -> None:
        if self.folder:
            (self.folder / f"{name}.safetensors").write(to_bytes(tensors, description))

    def load_part(self, name: str) -> Any:
        return rebuild(saved[1], saved[0]) if (saved := self._read(name)) else None

    def save_part(self, name: str, part: Part) -> None:
        self.save(name, part.tensors(), describe(part, str))

    def _read(self, name: str) -> tuple[Tensors, Any] | None:
        if self.folder and (file := self.folder / f"{name}.safetensors").exists():
            return from_bytes(file.read())
        return None
