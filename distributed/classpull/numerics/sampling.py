"""Seeded random numbers that leave every global generator alone, and are the same on every device."""

import numpy as np
import torch
from torch import Tensor

from classpull.numerics.devices import CPU


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    """A seed that is independent for each purpose and index."""
    return int(np.random.SeedSequence([seed, index, *purpose.encode()]).generate_state(1)[0])


class Random:
    """One stream of random tensors, drawn on the CPU and delivered to `device`."""

    def __init__(self, seed: int, purpose: str, device: torch.device = CPU, index: int = 0) -> None:
        self.generator, self.device = torch.Generator().manual_seed(stream_seed(seed, purpose, index)), device

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float32, device=CPU).to(self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float32, device=CPU).to(self.device)

    def below(self, bound: int, *shape: int) -> Tensor:
        return torch.randint(bound, shape, generator=self.generator, device=CPU).to(self.device)

    def shuffles(self, size: int, count: int) -> Tensor:
        """`count` permutations of `size` places, one after another."""
        orders = [torch.randperm(size, generator=self.generator, device=CPU) for _ in range(count)]
        return torch.cat(orders).to(self.device, non_blocking=True)  # a training loop must not wait for the copy

    def choice(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Places in proportion to their weights, with repeats."""
        return torch.from_numpy(weights).multinomial(count, replacement=True, generator=self.generator).numpy()


def sample(count: int, most: int, seed: int) -> np.ndarray:
    """At most `most` distinct indices below `count`, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def sampled(table: Tensor, most: int, seed: int) -> Tensor:
    """At most `most` of a tensor's rows, in order."""
    return table if len(table) <= most else table[torch.from_numpy(sample(len(table), most, seed)).to(table.device)]


def even_sample(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` rows, in order, drawn from the classes in turn so that small ones are whole."""
    if len(labels) <= most:
        return np.arange(len(labels))
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    place = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(by_class[np.argsort(place, kind="stable")[:most]])


def class_lift(sizes: np.ndarray) -> np.ndarray:
    """Each class's row weight, with mean 1, such that it has at least a quarter of an average class's weight."""
    lift = np.maximum(sizes.mean() / 4 / sizes.clip(min=1), 1)
    return (lift / np.average(lift, weights=sizes)).astype(np.float32)


def rare_class_lift(labels: np.ndarray) -> np.ndarray:
    return class_lift(np.bincount(labels))[labels]
