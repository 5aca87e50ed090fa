"""Scoring an autoencoder on labelled rows that it never saw, for the depth search and for tuning."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from classpull.core import network
from classpull.core.autoencoder import Training
from classpull.core.kernels import folds_of
from classpull.core.latents import encode_rows
from classpull.core.numerics import view
from classpull.core.plan import Plan
from classpull.core.preparation import Rows, choose_lens
from classpull.core.probe import fit_probe
from classpull.core.teaching import Lesson, teach
from classpull.errors import InputError

FOLDS = 4


@dataclass(frozen=True)
class Split:
    """A lesson made from most of the rows, and the rest seen through the same lens."""

    lesson: Lesson
    features: np.ndarray
    labels: np.ndarray


def held_rows(rows: Rows, seed: int, fold: int) -> np.ndarray:
    held = folds_of(rows.labels, rows.groups, FOLDS, seed).numpy() == fold
    held &= np.isin(rows.labels, rows.labels[~held])  # every class stays in training
    if not held.any():
        raise InputError(f"Too few labelled rows ({len(held)}) or groups to hold some out for validation.")
    return held


def hold_out(rows: Rows, plan: Plan, fold: int = 0) -> Split:
    held = held_rows(rows, plan.seed, fold)
    groups = None if rows.groups is None else rows.groups[~held]
    kept = Rows(rows.labelled[~held], rows.labels[~held], rows.unlabelled, groups)
    lesson = teach(kept, choose_lens(kept, plan), plan)
    return Split(lesson, lesson.lens(rows.labelled[held]).numpy(), rows.labels[held])


def held_out_probabilities(split: Split, plan: Plan) -> Tensor:
    """Train on the lesson, then classify the held-out rows' codes with a linear classifier."""
    training = Training(split.lesson, plan)
    for _ in training.steps():
        pass
    encoded = encode_rows(split.lesson, training.result(), plan)
    codes = network.encode(encoded.weights, view(split.features))
    if plan.label_weight:
        return network.run(encoded.weights, "head", codes).softmax(1)
    return F.linear(codes, *fit_probe(view(encoded.latents), view(encoded.labels))).softmax(1)


def held_out_accuracy(split: Split, plan: Plan) -> float:
    return float((held_out_probabilities(split, plan).argmax(1) == view(split.labels)).float().mean())


def held_out_scores(split: Split, plan: Plan) -> np.ndarray:
    """One less half the Brier score, for each held-out row: like accuracy, but steadier on few rows."""
    probabilities = held_out_probabilities(split, plan)
    errors = probabilities - F.one_hot(view(split.labels), probabilities.shape[1])
    return (1 - errors.square().sum(1) / 2).numpy()
