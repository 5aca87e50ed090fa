"""How many threads work. Whatever is changed here is put back."""

import math
from contextlib import AbstractContextManager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

WORK_FOR_TWO = 8_000_000
"""Rows times the bytes of a mean tensor of weights. With less, a step's two threads mostly wait for each other."""


def at_most_threads(count: int) -> AbstractContextManager:
    """For the calling thread alone."""
    return _openmp().limit(limits=min(count, torch.get_num_threads()))


def threads_for(rows: int, weights: list[Tensor], dtype: torch.dtype) -> AbstractContextManager:
    """As many threads as a training step of this size can use. Each further one saves less, and is waited for too."""
    work = rows * dtype.itemsize * sum(map(torch.numel, weights)) // len(weights)
    return at_most_threads(1 + math.isqrt(work // WORK_FOR_TWO))


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
