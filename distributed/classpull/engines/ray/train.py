"""The autoencoder on Ray Train. A worker that is restarted goes on from the run's own checkpoint."""

import pickle
import secrets
import socket
import tempfile
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import ray
import torch
from ray import train
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from torch import distributed

from classpull.engines.base import train_worker
from classpull.engines.checkpoints import Checkpoints
from classpull.engines.ray.resources import Bundle
from classpull.engines.ray.tasks import watched
from classpull.networks.training import Trained
from classpull.numerics.devices import pick_device
from classpull.recipes import Recipe


def train_autoencoder(
    data: ray.ObjectRef, recipe: Recipe, checkpoints: Checkpoints, bundles: list[Bundle], tick: Callable[[float], None]
) -> Trained:
    """`tick` hears the share done a few times a second, and may raise to give up."""
    name = f"classpull-{secrets.token_hex(8)}"
    threads = max(1, int(bundles[0]["CPU"]))
    with tempfile.TemporaryDirectory() as scratch:
        # Not TorchTrainer: its rendezvous listens on every interface, even for one worker.
        trainer = DataParallelTrainer(
            lambda: _worker(ray.get(data), recipe, checkpoints, threads, name),
            scaling_config=train.ScalingConfig(
                num_workers=len(bundles), use_gpu="GPU" in bundles[0], resources_per_worker=bundles[0]
            ),
            run_config=train.RunConfig(name=name, storage_path=scratch),
        )
        try:
            return pickle.loads(watched(trainer.fit, lambda: tick(float(_internal_kv_get(name) or 0))).return_value)
        finally:
            _internal_kv_del(name)


def _worker(data: Any, recipe: Recipe, checkpoints: Checkpoints, threads: int, name: str) -> bytes:
    """Returns its result pickled, or Train's controller would import torch just to pass it on."""
    torch.set_num_threads(threads)
    rank, world = train.get_context().get_world_rank(), train.get_context().get_world_size()
    if world > 1:
        _join_process_group(rank, world, "nccl" if pick_device(recipe.device).type == "cuda" else "gloo")
    trained = train_worker(data, recipe, checkpoints, lambda _, done: _internal_kv_put(name, str(done)), rank, world)
    return pickle.dumps(trained)


def _join_process_group(rank: int, world: int, backend: str) -> None:
    """Meet at the first worker, which listens on its node's own address only."""
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    store = distributed.TCPStore(host, port, world, rank == 0, master_listen_fd=listener.detach() if listener else None)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world, timeout=timedelta(minutes=10))
