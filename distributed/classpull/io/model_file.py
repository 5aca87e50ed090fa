"""The model file: safetensors, with a JSON description in its header. Reading one runs no code."""

import hashlib
import json
from typing import Any

import safetensors.torch

from classpull import __version__, limits, recipes  # noqa: F401  (it loads every kind of part)
from classpull.errors import InputError
from classpull.io import migration
from classpull.io.location import Location
from classpull.model import Model, name_in_file
from classpull.numerics.parts import Tensors, describe, rebuild

FORMAT_VERSION = 2
FILE_NAME = "model.safetensors"


def to_bytes(tensors: Tensors, description: Any = None) -> bytes:
    # Cloned, because safetensors refuses tensors that share memory.
    own = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(own, {"classpull": json.dumps(description)})


def from_bytes(content: bytes) -> tuple[Tensors, Any]:
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, json.loads(header["__metadata__"]["classpull"])


def checksum(tensors: Tensors, description: dict[str, Any]) -> str:
    """SHA-256 of the description, and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps({k: v for k, v in description.items() if k != "sha256"}).encode())
    for name in sorted(tensors):
        array = tensors[name].numpy()
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def write_model(where: Location, model: Model, description: dict[str, Any]) -> None:
    tensors = {name_in_file(path): tensor for path, tensor in model.tensors().items()}
    header = {"format_version": FORMAT_VERSION, "written_by": __version__, "parts": describe(model, name_in_file)}
    header |= description
    where.write(to_bytes(tensors, header | {"sha256": checksum(tensors, header)}))


def read_model(where: Location) -> tuple[Model, dict[str, Any]]:
    """Read a model file of any format, or the one in a folder."""
    if where.is_folder():
        where = where / FILE_NAME
    if not where.exists():
        raise InputError(f"There is no model at {where}.")
    limits.check("bytes in the model file", where.size, limits.MODEL_BYTES)
    try:
        tensors, description = from_bytes(where.read())
        newer = description["format_version"] > FORMAT_VERSION
    except safetensors.SafetensorError as error:
        raise InputError(f"{where} is truncated, or is not a model file ({error}).") from None
    except KeyError, TypeError, ValueError:
        raise InputError(f"{where} is a safetensors file, but not a classpull model.") from None
    if newer:
        raise InputError(
            f"{where} has format version {description['format_version']}, and this classpull reads up to "
            f"{FORMAT_VERSION}. Upgrade classpull."
        )
    damaged = InputError(f"{where} is damaged: it is not what was saved. Copy it again, or refit.")
    try:
        if description["format_version"] == 1 and migration.looks_whole(tensors):
            return migration.from_format_1(tensors), description
        if description["sha256"] == checksum(tensors, description):
            return rebuild(description["parts"], tensors), description
    except KeyError, TypeError:
        raise damaged from None
    raise damaged
