"""Scoring a model on labelled rows that its fit never saw, for the depth search and for tuning."""

from dataclasses import replace

import numpy as np
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import assign_splits
from classpull.errors import InputError
from classpull.model import Model
from classpull.networks.probe import fit_probe
from classpull.numerics.devices import CPU, view

SPLITS = 4
PROBED_ROWS = 5000


def hold_out(rows: Rows, seed: int, split: int) -> tuple[Rows, Rows]:
    """The rows to fit, with every class among them, and about a quarter of the labelled rows to score."""
    labelled = rows.labelled
    held = assign_splits(labelled.labels, labelled.groups, SPLITS, seed) == split
    held &= np.isin(labelled.labels, labelled.labels[~held])
    if not held.any():
        raise InputError(f"Too few labelled rows ({len(held)}) or groups to hold some out for validation.")
    return rows[~np.isin(rows.numbers, labelled.numbers[held])], labelled[held]


def accuracy(model: Model, held: Rows) -> float:
    return float((held.map(model.probabilities, CPU).argmax(1).numpy() == held.labels).mean())


def scores(model: Model, trained_on: Rows, held: Rows) -> np.ndarray:
    """For each held-out row, one less half the squared error of a linear classifier on the model's output.

    That is like accuracy, but steadier on few rows.
    """
    model, held = replace(model, embedder=None), held.inputs  # photographs have their embeddings already
    some = trained_on.labelled.inputs.even_sample(PROBED_ROWS, 0)
    probe = fit_probe(some.map(model.mapped_latents, CPU), view(some.labels), logits=False)
    shares = F.normalize(probe(held.map(model.mapped_latents, CPU)).clamp(min=1e-6), p=1)
    return (1 - (shares - F.one_hot(view(held.labels), shares.shape[1])).square().sum(1) / 2).numpy()
