"""Plain Ray tasks: the single stages, the independent regressors, and the look at shared storage."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from classpull.engines.ray.resources import Room
from classpull.errors import ClusterError, InputError
from classpull.io.location import Location


@ray.remote(max_retries=5, max_calls=0)  # by default each GPU task would get a new process
def call(threads: int, pair: bool, function: Callable[..., Any], *args: Any) -> tuple:
    """The function's result, or each of a `pair` of them, and then the node that it ran on."""
    import torch

    torch.set_num_threads(threads)  # the process is Ray's worker, and no caller's
    result = function(*args)
    return *(result if pair else [result]), ray.get_runtime_context().get_node_id()


@ray.remote(max_calls=0)
def _load(modules: tuple[str, ...]) -> None:
    for module in modules:
        import_module(module)


def warm_up(room: Room, *modules: str) -> None:
    """Have a worker in each slot import these in the background, so that the next stages do not wait for it."""
    for _ in range(room.slots):
        _load.options(**room.options, scheduling_strategy="SPREAD").remote(modules)


def watched(function: Callable[[], Any], tick: Callable[[], None]) -> Any:
    """Call `function` on another thread, and `tick` on this one a few times a second.

    On the main thread, Train and Tune would take over Ctrl-C, and nobody could watch the resources.
    """
    result: Future = Future()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while wait([result], timeout=0.25).not_done:
        tick()
    return result.result()


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise a task's own error about the input, without Ray's wrapping."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        cause: BaseException | None = error.cause
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise getattr(cause, "cause", cause) from None


@ray.remote(num_cpus=0)
def _sees(where: Location) -> bool:
    try:
        return where.exists()
    except OSError:
        return False


def check_visible(where: Location) -> None:
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
    seen = ray.get([_sees.options(scheduling_strategy=place).remote(where) for place in places])
    if blind := [node["NodeManagerAddress"] for node, sees in zip(nodes, seen, strict=True) if not sees]:
        raise ClusterError(
            f"The nodes at {', '.join(blind)} cannot see {where}. Use a folder that every node mounts, or a URI."
        )
