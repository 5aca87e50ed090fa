"""How many threads work, and how they wait. Whatever is changed here is put back."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from classpull import OPENMP_SPINS

WORK_FOR_TWO = 8_000_000
"""Rows times the bytes of a mean tensor of weights. With less, a step's two threads mostly wait for each other."""


def at_most_threads(count: int) -> AbstractContextManager:
    """For the calling thread alone."""
    return _openmp().limit(limits=min(count, torch.get_num_threads()))


def threads_for(rows: int, weights: list[Tensor], dtype: torch.dtype) -> AbstractContextManager:
    """As many threads as a training step of this size can use. Each further one saves less, and is waited for too."""
    work = rows * dtype.itemsize * sum(map(torch.numel, weights)) // len(weights)
    return at_most_threads(1 + math.isqrt(work // WORK_FOR_TWO))


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Make idle threads sleep, even if OpenMP was loaded before it could be told to.

    GNU's OpenMP hardly spins while it has more threads than cores. So a spare thread keeps a team that large, asleep.
    """
    with ThreadPoolExecutor(1) as spare:
        if OPENMP_SPINS and torch.get_num_threads() > 1:
            spare.submit(_start_team).result()
        yield


def _start_team() -> None:
    torch.get_num_threads()  # on a thread's first call torch sets its count, which would undo ours
    with _openmp().limit(limits=(os.process_cpu_count() or 1) + 1):
        torch.ones(1 << 18, dtype=torch.uint8, device="cpu")


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
