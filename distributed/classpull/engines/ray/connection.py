"""Joining a cluster that someone else started, and leaving it as it was."""

import logging
from collections.abc import Callable
from typing import Any

import ray

from classpull.config import RayConfig
from classpull.engines.ray.engine import RayEngine
from classpull.errors import ClusterError
from classpull.progress import Progress


def on_cluster(work: Callable[[Any], Any], address: str, config: RayConfig, progress: Progress) -> Any:
    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address != "auto" and _resolved(address) != joined:
            raise ClusterError(f"ray={address!r}, but this process has joined {joined}. Use ray='auto' for it.")
        return work(RayEngine(config, progress))
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ClusterError(f"Cannot join the Ray cluster at {address!r}: {error}") from None
    try:
        return work(RayEngine(config, progress))
    finally:
        ray.shutdown()


def _resolved(address: str) -> str:
    return ray._private.services.canonicalize_bootstrap_address(address) or address
