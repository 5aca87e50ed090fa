"""What the autoencoder trains on: the labelled rows, and extra rows with the teachers' guess at their classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import can_be_validated, validation_tenth
from classpull.features.choice import Choice
from classpull.features.span import Span, shown_axes, small_basis, telling_directions
from classpull.numerics.algebra import by_batch, linear, squared_distances
from classpull.numerics.devices import on
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random, even_sample, rare_class_lift, sample, sampled
from classpull.teachers.base import Evidence, Teacher
from classpull.teachers.blending import Blend, blend
from classpull.teachers.calibration import Forecast
from classpull.teachers.held_out import reweighed_held_out
from classpull.teachers.made_up import augmented, blends


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """How a training set is made."""

    teachers: tuple[Teacher, ...] = ()
    made_up_rows: int = 0
    validation_rows: int = 0
    """About this many labels are kept from the encoder, to pick its best state and to calibrate it."""
    validated_rows: int = 1000
    """Teachers are compared on this many rows, since the cost grows with their cube."""
    unlabelled_rows: int = 200_000
    example_rows: int = 300
    """Of the unlabelled rows, for teachers that learn their scatter."""
    extra_cells: int = 1 << 27
    """The most features, over all unlabelled rows, and again over all made-up ones."""
    span_rows: int = 0
    """Up to this many rows, with more features than rows, the network trains in a small subspace."""
    least_rank: int = 1
    """Of that subspace."""
    widening_gain: float = 0.12
    """Unlabelled rows widen that subspace, which costs about this share of the loss."""


@dataclass(frozen=True)
class TrainingSet(Part):
    labelled: Tensor  # (n, width)
    labels: Tensor  # (n,)
    label_weights: Tensor  # (n,): 0 for the validation rows
    extras: Tensor  # (m, width): unlabelled rows, then made-up ones. They are never paired.
    n_unlabelled: int
    gap: float  # the usual distance between neighbours, for each feature
    n_features: int  # of which that is said
    grid: int | None = None  # if the width is a square grid of cells
    guesses: Tensor | None = None  # (m, classes)
    basis: Tensor | None = None  # (width, features): from features to the width, if they differ
    forecast: Forecast | None = None

    def extended(self, extras: Tensor, guesses: Tensor) -> "TrainingSet":
        assert self.guesses is not None
        return replace(self, extras=torch.cat([self.extras, extras]), guesses=torch.cat([self.guesses, guesses]))


def make_training_set(rows: Rows, choice: Choice, teaching: Teaching, seed: int) -> TrainingSet:
    features, device, labelled = choice.features, choice.stats.mean.device, rows.labelled
    known = labelled.map(features, device)
    n, width = known.shape
    room = max(1024, teaching.extra_cells // max(width, labelled.n_classes))
    unlabelled = rows.unlabelled.sample(min(teaching.unlabelled_rows, room), seed)
    unknown = unlabelled.map(features, device) if len(unlabelled) else known[:0]
    weights = rare_class_lift(labelled.labels)
    if teaching.validation_rows:
        weights[validation_tenth(labelled.labels, labelled.groups, teaching.validation_rows, seed)] = 0
    labels, gap = on(labelled.labels, device), _gap(known, seed)
    real = TrainingSet(known, labels, on(weights, device), unknown, len(unknown), gap, width, features.grid)
    wide = n <= min(teaching.span_rows, width) and not features.grid
    if not teaching.teachers or not (teaching.made_up_rows or len(unknown)):
        return _narrowed(real, n + len(unknown), None, teaching, seed) if wide else real

    examples = sampled(unknown, teaching.example_rows, seed)
    span = Span.of(torch.cat([known, examples])) if wide else None
    shortened = span or (lambda table: table)
    seen = weights > 0  # teachers get no validation labels, so that those can still validate the network
    evidence = _evidence(labelled[seen], known[on(seen, device)], examples, unknown, shortened, teaching, seed)
    blended = blend(teaching.teachers, evidence, shortened(unknown))
    guesses = blended.final.unlabelled
    assert guesses is not None and blended.average.predict is not None
    taught = replace(real, guesses=guesses)
    if not teaching.made_up_rows:
        return taught

    rng = Random(seed, "teaching", device)
    anchors = rng.choice(rare_class_lift(labelled.labels), min(teaching.made_up_rows, room, 200 * n))
    copied, anchors = np.split(anchors, [min(features.copies, len(anchors) * 3 // 5)])
    if len(copied):
        # A row that the teachers could not have guessed lends its copies some of that doubt.
        doubted = F.one_hot(labels).float()
        doubted[evidence.validated] = doubted[evidence.validated].lerp(blended.average.held_out, 0.5)
        taught = taught.extended(augmented(labelled[copied], features, rng), doubted[on(copied, device)])
        if len(some := sample(len(unknown), min(room // 2, features.unlabelled_copies), seed)):
            taught = taught.extended(augmented(unlabelled[some], features, rng), guesses[on(some, device)])
    if blended.gain:  # guesses that lack the graph's help would hold the network back
        anchors = anchors[: max(1, len(anchors) // 4 - len(unknown))]
    sources = torch.cat([evidence.labelled, evidence.unlabelled]) if span else evidence.labelled
    made_up = blends(sources, on(anchors, device), rng)
    opinion = blended.average.predict(made_up)
    if span:
        points, guessed = (
            torch.cat([evidence.unlabelled, made_up]),
            torch.cat([sampled(guesses, len(examples), seed), opinion]),
        )
        telling = span.lifted(telling_directions(points[:4000], guessed[:4000]))
        # Unlabelled rows earn a wider subspace only by what the graph gains from them.
        spanning = n + (len(unknown) if blended.gain >= teaching.widening_gain else 0)
        taught = _narrowed(taught, spanning, telling, teaching, seed)
        made_up = span.lifted(made_up, taught.basis)
    return replace(taught.extended(made_up, opinion), forecast=_forecast(blended, evidence, choice, teaching))


def _evidence(
    rows: Rows, known: Tensor, examples: Tensor, unknown: Tensor, shortened: Callable, teaching: Teaching, seed: int
) -> Evidence:
    validated = even_sample(rows.labels, teaching.validated_rows, seed)
    if not can_be_validated(rows.labels, rows.groups).any():
        validated = validated[:0]
    everything = torch.cat([known, unknown]) if len(unknown) else known
    return Evidence(rows, on(validated, known), shortened(known), shortened(examples), everything, seed)


def _forecast(blended: Blend, evidence: Evidence, choice: Choice, teaching: Teaching) -> Forecast | None:
    if not len(truth := evidence.truth):
        return None
    groups = evidence.rows.groups[evidence.validated.cpu().numpy()]
    held_out = own = blended.average.held_out
    if choice.relevance and 2 * len(choice.relevance.weights) > len(truth) and len(np.unique(groups)) > 2:
        held_out = reweighed_held_out(evidence, teaching.teachers, choice.relevance)
    final, flattered, honest = (
        float((p.argmax(1) == truth).float().mean()) for p in (blended.final.held_out, own, held_out)
    )
    return Forecast.of(held_out, honest + final - flattered, truth, len(np.unique(groups)))


def _narrowed(wide: TrainingSet, spanning: int, telling: Tensor | None, teaching: Teaching, seed: int) -> TrainingSet:
    """The rows, with a mean square of 1, in a subspace whose size goes with this number of `spanning` rows."""
    real = torch.cat(
        [wide.labelled, sampled(wide.extras[: wide.n_unlabelled], max(spanning, teaching.example_rows), seed)]
    )
    if spanning > min(teaching.span_rows, wide.n_features):
        return wide
    rank = max(shown_axes(spanning), min(32, shown_axes(len(real))))
    basis = small_basis(real, rank, telling, teaching.least_rank, seed)
    scale = float(linear(wide.labelled, basis).square().mean().clamp(min=1e-12).rsqrt())
    labelled, extras = (by_batch(lambda part: linear(part, basis * scale), t) for t in (wide.labelled, wide.extras))
    gap = wide.gap * (wide.n_features / spanning) ** 0.5 * scale
    return replace(wide, labelled=labelled, extras=extras, basis=basis * scale, gap=gap, n_features=spanning)


def _gap(features: Tensor, seed: int) -> float:
    some = sampled(features, 4000, seed)
    nearest = squared_distances(some[:: max(1, len(some) // 500)], some).topk(2, largest=False).values[:, 1]
    return float((nearest.median() / features.shape[1]).sqrt())
