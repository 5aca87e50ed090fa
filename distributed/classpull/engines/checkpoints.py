"""A run's unfinished work, kept where a rerun with the same data and settings finds it."""

import hashlib
from dataclasses import dataclass

import numpy as np
import safetensors.torch

from classpull import __version__
from classpull.core.numerics import Weights
from classpull.core.preparation import Rows
from classpull.io.location import Location
from classpull.io.model_file import to_bytes

FOLDER = "classpull-checkpoints"


def fingerprint(rows: Rows, *settings: object) -> str:
    digest = hashlib.sha256(repr((__version__, settings)).encode())
    for table in vars(rows).values():
        if table is not None:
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

    def load(self, name: str) -> Weights | None:
        if self.folder and (file := self.folder / f"{name}.safetensors").exists():
            return safetensors.torch.load(file.read())
        return None

    def save(self, name: str, tensors: Weights) -> None:
        if self.folder:
            (self.folder / f"{name}.safetensors").write(to_bytes(tensors))
