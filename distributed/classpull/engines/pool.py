"""Worker processes for a command's independent calls. Small fits cannot keep several cores busy with threads.

The library never starts them by itself, because each one runs the program's main script again.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import forkserver
from typing import Any

MOST_WORKERS = 5
_started = threading.Event()


def start(module: str) -> None:
    """Begin to import what the workers need, in the process that they will be forks of."""
    if os.process_cpu_count() == 1 or os.environ.get("OMP_NUM_THREADS") == "1":
        return
    forkserver.set_forkserver_preload([module])
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # they inherit this, so Ctrl-C is ours alone
    forkserver.ensure_running()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    _started.set()


def is_started() -> bool:
    return _started.is_set()


def map_calls(function: Callable[..., Any], calls: Sequence[tuple], cores: int) -> Iterator[tuple[int, Any]]:
    """As an engine's `map`."""
    workers = min(cores, len(calls), MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("forkserver"), _settle, (cores // workers,)) as pool:
        try:
            pending = {pool.submit(function, *args): index for index, args in enumerate(calls)}
            yield from ((pending[done], done.result()) for done in as_completed(pending))
        except BrokenProcessPool:
            raise MemoryError("A worker died, perhaps for lack of memory. OMP_NUM_THREADS=1 starts none.") from None
        finally:
            pool.kill_workers()


def _settle(threads: int) -> None:
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(threads)
    threadpool_limits(threads)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
