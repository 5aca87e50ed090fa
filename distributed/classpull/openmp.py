"""Making idle threads sleep. GNU's OpenMP lets them spin for milliseconds, on cores that other programs wait for."""

import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress


def _is_loaded() -> bool:
    with suppress(OSError, AttributeError):
        return bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return False


TOO_LATE = "GOMP_SPINCOUNT" not in os.environ and _is_loaded()
"""It reads that variable only as it loads, which torch or another library may have made it do."""
os.environ.setdefault("GOMP_SPINCOUNT", "500")


@contextmanager
def sharing_cores() -> Iterator[None]:
    """OpenMP also stops spinning while it has more threads than cores, so a spare thread can keep such a team."""
    import torch
    from threadpoolctl import threadpool_limits

    def start_team() -> None:
        torch.get_num_threads()  # on a thread's first call torch sets its count, which would undo ours
        with threadpool_limits((os.process_cpu_count() or 1) + 1, "openmp"):
            torch.ones(1 << 18, dtype=torch.uint8, device="cpu")

    with ThreadPoolExecutor(1) as spare:
        if TOO_LATE and torch.get_num_threads() > 1:
            spare.submit(start_team).result()
        yield
