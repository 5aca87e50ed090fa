"""Joining a cluster that someone else started, and leaving it as it was."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import ray
from ray._private import ray_constants, services
from ray._private.grpc_utils import init_grpc_channel

from classpull.config import RayConfig
from classpull.engines.ray.engine import RayEngine
from classpull.errors import ClusterError
from classpull.progress import Progress

ANSWER_SECONDS = 3


def on_cluster(work: Callable[[Any], Any], address: str, config: RayConfig, progress: Progress) -> Any:
    with _joined(address):
        return work(RayEngine(config, progress))


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in ("auto", joined) and _resolved(address) != joined:
            raise ClusterError(f"ray={address!r}, but this process has joined {joined}. Use ray='auto' for it.")
        yield
        return
    outward = ray_constants.ENABLE_RAY_CLUSTER
    try:
        _join(address)
        yield
    finally:
        ray.shutdown()
        ray_constants.ENABLE_RAY_CLUSTER = outward


def _join(address: str) -> None:
    """Ray swaps a loopback host for this machine's outward address, where a cluster on loopback does not listen."""
    try:
        if _refused_here(_resolved(address)):
            ray_constants.ENABLE_RAY_CLUSTER = False
        _knock(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ClusterError(f"Cannot join the Ray cluster at {address!r}: {error}") from None


def _knock(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if "://" in address:
        return
    with init_grpc_channel(target := _resolved(address), options=[("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(ANSWER_SECONDS)
        except grpc.FutureTimeoutError:
            raise ConnectionError(f"no Ray answered at {target} within {ANSWER_SECONDS} s.") from None


def _refused_here(address: str) -> bool:
    """Whether the address is this machine's outward one, and nothing listens at it."""
    host, _, port = address.rpartition(":")
    if host != services.get_node_ip_address():
        return False
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) != 0


def _resolved(address: str) -> str:
    return services.canonicalize_bootstrap_address(address) or address
