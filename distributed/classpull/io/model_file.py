"""The model file: safetensors, with a JSON description in its header. Reading one runs no code."""

import json
from typing import Any

import safetensors.torch

from classpull import __version__, limits
from classpull.core.numerics import Weights
from classpull.errors import InputError
from classpull.io.location import Location

FORMAT_VERSION = 1
FILE_NAME = "model.safetensors"


def to_bytes(weights: Weights, metadata: dict[str, str] | None = None) -> bytes:
    # Cloned, because safetensors refuses tensors that share memory.
    return safetensors.torch.save({k: v.contiguous().clone() for k, v in weights.items()}, metadata)


def write_model(where: Location, weights: Weights, description: dict[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "written_by": __version__} | description
    where.write(to_bytes(weights, {"classpull": json.dumps(header)}))


def read_model(where: Location) -> tuple[Weights, dict[str, Any]]:
    """Read a model file, or the one in a folder."""
    if where.is_folder():
        where = where / FILE_NAME
    if not where.exists():
        raise InputError(f"There is no model at {where}.")
    limits.check("bytes in the model file", where.size, limits.MODEL_BYTES)
    content = where.read()
    try:
        weights = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        description = json.loads(header["__metadata__"]["classpull"])
        newer = description["format_version"] > FORMAT_VERSION
    except safetensors.SafetensorError as error:
        raise InputError(f"{where} is truncated, or is not a model file ({error}).") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{where} is a safetensors file, but not a classpull model.") from None
    if newer:
        raise InputError(
            f"{where} has format version {description['format_version']}, and this classpull reads up to "
            f"{FORMAT_VERSION}. Upgrade classpull."
        )
    return weights, description
