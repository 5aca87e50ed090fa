"""The autoencoder on Ray Train. A worker that is restarted goes on from the run's own checkpoint."""

import os
import pickle
import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil
import ray
import torch
from ray import train
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from torch import distributed

from classpull.engines.base import train_worker
from classpull.engines.checkpoints import Checkpoints
from classpull.engines.ray.resources import Bundle
from classpull.engines.ray.tasks import plain_error, watched
from classpull.engines.ray.trainers import lean
from classpull.errors import ClusterError
from classpull.networks.descent import Descent
from classpull.networks.feed import Feed
from classpull.networks.training import ALONE, Team, Trained
from classpull.recipes import Recipe

REPORT_SECONDS = 10
"""A report holds the workers up until Train's next look at them, if the last is still unread."""
FETCH_SECONDS = 300

Shard = tuple[ray.ObjectRef, Feed | None]


class WorkerLost(Exception):
    """Training stopped for a reason that need not recur."""


def train_autoencoder(
    shards: list[Shard], recipe: Recipe, checkpoints: Checkpoints, bundles: list[Bundle], tick: Callable[[float], None]
) -> Trained:
    """`tick` hears the share done a few times a second, and may raise to give up."""
    name, gpu = f"classpull-{secrets.token_hex(8)}", "GPU" in bundles[0]
    with tempfile.TemporaryDirectory() as scratch:
        trainer = _trainer(len(shards), gpu, scratch)(
            partial(_worker, shards, recipe, checkpoints, max(1, int(bundles[0]["CPU"])), name),
            scaling_config=train.ScalingConfig(num_workers=len(shards), use_gpu=gpu, resources_per_worker=bundles[0]),
            run_config=train.RunConfig(name=name, storage_path=scratch),
        )
        try:
            return pickle.loads(watched(trainer.fit, lambda: tick(float(_internal_kv_get(name) or 0))).return_value)
        except train.TrainingFailedError as error:
            if lasting := _internal_kv_get(f"{name}-error"):
                raise pickle.loads(lasting) from None
            raise WorkerLost(str(error).strip().splitlines()[-1]) from None
        finally:
            _internal_kv_del(name, del_by_prefix=True)


def _trainer(world: int, gpu: bool, scratch: str) -> Callable[..., Any]:
    """One worker needs no process group, whose setting up would cost seconds and open a port."""
    if world == 1:
        return lean(DataParallelTrainer)
    from ray.train.torch import TorchTrainer

    from classpull.engines.ray.rendezvous import torch_config

    return partial(lean(TorchTrainer), torch_config=torch_config(gpu, scratch))


def _worker(shards: list[Shard], recipe: Recipe, checkpoints: Checkpoints, threads: int, name: str) -> bytes:
    """Returns its result pickled, or Train's controller would import torch just to pass it on."""
    torch.set_num_threads(threads)
    rank, world, reported = train.get_context().get_world_rank(), len(shards), time.monotonic()

    def report(descent: Descent) -> None:
        nonlocal reported
        due = descent.rate.new_tensor(time.monotonic() - reported > REPORT_SECONDS or descent.is_finished)
        if world > 1:
            distributed.broadcast(due, 0)  # all report, or none
        if rank == 0:
            _internal_kv_put(name, str(descent.done / descent.schedule.steps))
        if due:
            train.report({"step": descent.done, "loss": float(descent.losses[: descent.done][-20:].mean())})
            reported = time.monotonic()

    try:
        (data, feed), team = shards[rank], Team(rank, world, _data_parallel) if world > 1 else ALONE
        trained = train_worker(ray.get(data, timeout=FETCH_SECONDS), feed, recipe, checkpoints, report, team)
    except Exception as error:
        if not _is_passing(error):
            plain = plain_error(error) or ClusterError(f"The autoencoder's training failed: {error!r}")
            _internal_kv_put(f"{name}-error", pickle.dumps(plain))
        raise
    return pickle.dumps(trained if rank == 0 else None)


def _data_parallel(loss: torch.nn.Module) -> Any:
    from ray.train.torch import prepare_model

    # Gloo's thread would interrupt the one whose lock it needs, and spin. On one core that doubles an exchange's time.
    for thread in psutil.Process().threads():
        with suppress(OSError):
            os.sched_setscheduler(thread.id, os.SCHED_BATCH, os.sched_param(0))
    options = {"gradient_as_bucket_view": True, "broadcast_buffers": False}
    return prepare_model(loss, move_to_device=False, parallel_strategy_kwargs=options)


def _is_passing(error: Exception) -> bool:
    """Whether it came from losing another worker, or rows. Gloo's errors have no class of their own."""
    return isinstance(error, distributed.DistError | ray.exceptions.RayError) or "gloo" in str(error).lower()
