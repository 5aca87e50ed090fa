"""The model file: safetensors, with a JSON description in its header. Reading one runs no code."""

import hashlib
import json
from typing import Any

import safetensors.torch
import torch

from classpull import __version__, limits
from classpull.core.numerics import Weights
from classpull.errors import InputError
from classpull.io.location import Location

FORMAT_VERSION = 2
FILE_NAME = "model.safetensors"


def to_bytes(weights: Weights, metadata: dict[str, str] | None = None) -> bytes:
    # Cloned, because safetensors refuses tensors that share memory.
    return safetensors.torch.save({k: v.contiguous().clone() for k, v in weights.items()}, metadata)


def checksum(weights: Weights, description: dict[str, Any]) -> str:
    """SHA-256 of the description, and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps({k: v for k, v in description.items() if k != "sha256"}).encode())
    for name in sorted(weights):
        array = weights[name].numpy()
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def write_model(where: Location, weights: Weights, description: dict[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "written_by": __version__} | description
    where.write(to_bytes(weights, {"classpull": json.dumps(header | {"sha256": checksum(weights, header)})}))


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
    if not _is_intact(weights, description):
        raise InputError(f"{where} is damaged: it is not what was saved. Copy it again, or refit.")
    return weights, description


def _is_intact(weights: Weights, description: dict[str, Any]) -> bool:
    if description["format_version"] > 1 or "sha256" in description:
        return description.get("sha256") == checksum(weights, description)
    # Format 1 has no checksum, but no fit leaves a first layer empty or a spread of zero.
    layers = [value for name, value in weights.items() if name.endswith(("encoder.0.weight", "hidden.weight"))]
    finite = all(value.isfinite().all() for value in weights.values())
    return (
        finite
        and all(map(torch.any, layers))
        and all(weights[n].all() for n in weights if n.endswith(("spread", "unit")))
    )
