"""Pretrained backbones, from a folder or the Hugging Face hub. Only safetensors and JSON are read."""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch

from classpull.errors import InputError, needs_extra
from classpull.features.backbone import Backbone
from classpull.recipes import DEFAULT_BACKBONE

REVISIONS = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]

loaded: dict[str, Backbone] = {}
"""By name. A worker that has been sent one needs no network."""


def load_backbone(name: str) -> Backbone:
    """`name` is a folder, or a model on the hub, perhaps with @revision."""
    if name not in loaded:
        folder = Path(name).expanduser() if Path(name).expanduser().is_dir() else _fetched(name)
        loaded[name] = _read(folder, name)
    return loaded[name]


def _fetched(name: str) -> Path:
    with needs_extra("photos"):
        from huggingface_hub import snapshot_download

    model, _, revision = name.partition("@")
    wanted: dict[str, Any] = {"revision": revision or REVISIONS.get(model), "allow_patterns": FILES}
    with suppress(OSError, ValueError):
        if ((folder := Path(snapshot_download(model, local_files_only=True, **wanted))) / FILES[-1]).exists():
            return folder
    logging.getLogger("classpull").warning("Downloading the backbone %s from the Hugging Face hub, once.", name)
    try:
        return Path(snapshot_download(model, **wanted))
    except Exception as error:  # the hub's client raises its HTTP library's own errors too
        raise InputError(
            f"The backbone {name!r} is not a folder, and cannot be downloaded ({type(error).__name__}). Give a folder "
            "that holds it, or set backbone=None (in YAML, backbone: null) to use edge filters."
        ) from None


def _read(folder: Path, name: str) -> Backbone:
    config, colours, weights = (folder / file for file in FILES)
    try:
        settings, content = json.loads(config.read_bytes()), weights.read_bytes()
        colour = IMAGENET | (json.loads(colours.read_bytes()) if colours.exists() else {})
        found = safetensors.torch.load(content)
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"The backbone {name!r} needs a config.json and a model.safetensors: {error}") from None
    return Backbone(
        hashlib.sha256(content + repr((settings, colour)).encode()).hexdigest(),
        json.dumps(settings),
        tuple(found),
        tuple(tensor.half() if tensor.is_floating_point() else tensor for tensor in found.values()),
        tuple(colour["image_mean"]),
        tuple(colour["image_std"]),
    )
