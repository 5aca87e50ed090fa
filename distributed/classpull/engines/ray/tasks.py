"""Plain Ray tasks: the single stages, the independent regressors, and the look at shared storage."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from classpull.engines.ray.resources import Room
from classpull.errors import ClusterError, InputError
from classpull.io.location import Location

LOST = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.ObjectStoreFullError,
    ray.exceptions.OutOfDiskError,
)


def _call(threads: int, pair: bool, function: Callable[..., Any], *args: Any) -> tuple:
    """The function's result, or each of a `pair` of them, and then the node that it ran on."""
    import torch

    torch.set_num_threads(threads)  # the process is Ray's worker, and no caller's
    result = function(*args)
    return *(result if pair else [result]), ray.get_runtime_context().get_node_id()


@ray.remote(max_retries=5, max_calls=0)
def _in_any_process(*args: Any) -> tuple:
    return _call(*args)


@ray.remote(max_retries=5, max_calls=1)
def _in_new_process(*args: Any) -> tuple:
    return _call(*args)


def call_in(room: Room, **options: Any) -> Callable[..., Any]:
    """What starts `_call` as a task."""
    task: Any = _in_new_process if room.needs_new_process else _in_any_process
    return task.options(**room.options, **options).remote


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
    """Raise what the command line can report in a line, without Ray's wrapping. Other errors are faults of ours."""
    try:
        yield
    except ray.exceptions.RayError as error:
        raise (plain_error(error) or error) from None


def plain_error(error: BaseException | None) -> Exception | None:
    """The error among the causes of this one that a user can act on."""
    while error is not None:
        if isinstance(error, ray.exceptions.RayTaskError):
            error = error.cause
        elif isinstance(error, InputError | ClusterError | MemoryError | FloatingPointError | OSError):
            return error
        elif isinstance(error, pa.ArrowInvalid):
            return InputError(f"Cannot read the data: {error}")
        elif isinstance(error, LOST) or type(error).__name__ == "OutOfMemoryError":
            return ClusterError(f"The cluster could not finish the work: {str(error).strip().splitlines()[0]}")
        else:
            error = error.__cause__
    return None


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
