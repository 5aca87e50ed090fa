"""What the autoencoder trains on: the labelled rows, and extra rows with the teachers' guess at their classes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import assign_splits, validation_tenth
from classpull.features.choice import Choice
from classpull.features.span import shown_axes, small_basis, telling_directions, unit_scaled
from classpull.features.whitening import helpful_whitening
from classpull.numerics.algebra import by_batch, linear, squared_distances
from classpull.numerics.devices import on
from classpull.numerics.parts import Part
from classpull.numerics.sampling import Random, rare_class_lift, sample, sampled
from classpull.teachers.base import EXAMPLE_ROWS, SPLITS, Evidence, Teacher
from classpull.teachers.blending import Blend, blend
from classpull.teachers.calibration import Forecast
from classpull.teachers.held_out import unflattered
from classpull.teachers.made_up import blends
from classpull.teachers.view import View


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """How a training set is made."""

    teachers: tuple[Teacher, ...] = ()
    made_up_rows: int = 0
    validation_rows: int = 0
    """About this many labels are kept from the encoder, to pick its best state and to calibrate it."""
    unlabelled_rows: int = 200_000
    extra_cells: int = 1 << 27
    """The most features, over all unlabelled rows, and again over all made-up ones."""
    span_rows: int = 0
    """Up to this many rows, with more features than rows, the network trains in a small subspace."""
    least_rank: int = 1
    """Of that subspace."""
    most_axes: int | None = None
    """Where unlabelled rows outnumber `span_rows`, far more features than this are cut to this many principal axes."""
    widening_gain: float = 0.12
    """Unlabelled rows widen that subspace, which costs about this share of the loss."""


@dataclass(frozen=True)
class TrainingSet(Part):
    labelled: Tensor  # (n, width)
    labels: Tensor  # (n,)
    label_weights: Tensor  # (n,): 0 for the validation rows
    splits: Tensor  # (n,): the rows of a group share one
    extras: Tensor  # (m, width): unlabelled rows, then made-up ones. They are never paired.
    n_classes: int
    n_unlabelled: int
    gap: float  # the usual distance between neighbours, for each feature
    n_features: int  # of which that is said
    guesses: Tensor | None = None  # (m, classes)
    basis: Tensor | None = None  # (width, features): from features to the width, if they differ
    forecast: Forecast | None = None
    row_weights: Tensor | None = None  # (n,): the user's

    @property
    def labelled_share(self) -> float:
        return len(self.labelled) / (len(self.labelled) + len(self.extras))

    def shard(self, rank: int, world: int) -> TrainingSet:
        """What one of several workers trains on: every world-th row, or all of a few.

        The first worker also gets the validation rows.
        """
        held = self.label_weights == 0
        own = ~held & ((~held).cumsum(0) % world == rank) if (~held).sum() >= 50 * world else ~held
        own, extras = own | (held & (rank == 0)), slice(rank, None, world) if len(self.extras) >= world else slice(None)
        return replace(
            self,
            labelled=self.labelled[own],
            labels=self.labels[own],
            splits=self.splits[own],
            label_weights=self.label_weights[own],
            row_weights=None if self.row_weights is None else self.row_weights[own],
            extras=self.extras[extras].contiguous(),
            guesses=None if self.guesses is None else self.guesses[extras].contiguous(),
        )

    def within(self, basis: Tensor | None, spanning: int) -> TrainingSet:
        """In the coordinates of `basis` (rank, width), which stands for the span of this many rows."""
        if basis is None:
            return self
        labelled, extras = (by_batch(lambda part: linear(part, basis), t) for t in (self.labelled, self.extras))
        gap = self.gap * (self.n_features / spanning) ** 0.5 * float(basis[0].norm())
        whole = basis if self.basis is None else basis @ self.basis
        return replace(self, labelled=labelled, extras=extras, basis=whole, gap=gap, n_features=spanning)

    def extended(self, extras: Tensor, guesses: Tensor) -> TrainingSet:
        assert self.guesses is not None
        return replace(self, extras=torch.cat([self.extras, extras]), guesses=torch.cat([self.guesses, guesses]))


def make_training_set(rows: Rows, choice: Choice, teaching: Teaching, seed: int) -> TrainingSet:
    data = _taught(rows, choice, teaching, seed)
    if not teaching.teachers or data.basis is not None:
        return data
    seen = np.flatnonzero(data.label_weights.cpu().numpy())
    if (basis := helpful_whitening(data.labelled, data.labels, data.splits, seen, seed)) is None:
        return data
    data = data.within(basis, data.n_features)
    return replace(data, gap=_gap(data.labelled, seed))


def _taught(rows: Rows, choice: Choice, teaching: Teaching, seed: int) -> TrainingSet:
    view = View.of(rows, choice, teaching.most_axes, teaching.span_rows, seed)
    labelled, known = rows.labelled, view(rows.labelled)
    n, width = known.shape
    room = max(1024, teaching.extra_cells // max(width, labelled.n_classes))
    unlabelled = rows.unlabelled.sample(min(teaching.unlabelled_rows, room), seed)
    unknown = view(unlabelled) if len(unlabelled) else known[:0]
    weights = rare_class_lift(labelled.labels) * labelled.weights
    if teaching.validation_rows:
        weights[validation_tenth(labelled.labels, labelled.groups, teaching.validation_rows, seed)] = 0
    labels, gap = on(labelled.labels, known), _gap(known, seed)
    splits = on(assign_splits(labelled.labels, labelled.groups, SPLITS, seed), known)
    real = TrainingSet(
        known,
        labels,
        on(weights, known),
        splits,
        unknown,
        labelled.n_classes,
        len(unknown),
        gap,
        width,
        basis=view.axes,
    )
    real = real if rows.all_weights is None else replace(real, row_weights=on(labelled.weights, known))
    wide = n <= min(teaching.span_rows, width)
    if not teaching.teachers or not (teaching.made_up_rows or len(unknown)):
        return real.within(_basis(real, n + len(unknown), None, teaching, seed) if wide else None, n + len(unknown))

    seen = weights > 0  # teachers get no validation labels, so that those can still validate the network
    evidence = Evidence.of(labelled[seen], known[on(seen, known)], unknown, seed)
    blended = blend(teaching.teachers, evidence, evidence.shortened(unknown))
    taught = replace(real, guesses=blended.final.unlabelled)
    if not teaching.made_up_rows:
        return taught

    rng = Random(seed, "teaching", known.device)
    anchors = rng.choice(weights, min(teaching.made_up_rows, room, 200 * n))
    copied, anchors = np.split(anchors, [min(choice.features.copies, len(anchors) * 3 // 5)])
    if blended.gain:  # guesses that lack the graph's help would hold the network back
        anchors = anchors[: max(1, len(anchors) // 4 - len(unknown))]
    made_up = blends(torch.cat([evidence.labelled, evidence.unlabelled][: 1 + wide]), on(anchors, known), rng)
    assert taught.guesses is not None and blended.average.predict is not None
    guesses, opinion = taught.guesses, blended.average.predict(made_up)
    if span := evidence.span:
        points = torch.cat([evidence.unlabelled, made_up[:4000]])
        telling = telling_directions(points, torch.cat([sampled(guesses, EXAMPLE_ROWS, seed), opinion[:4000]]))
        # Unlabelled rows earn a wider subspace only by what the graph gains from them.
        spanning = n + (len(unknown) if blended.gain >= teaching.widening_gain else 0)
        basis = _basis(taught, spanning, span.lifted(telling), teaching, seed)
        taught, made_up = taught.within(basis, spanning), span.lifted(made_up, basis)
    taught = replace(taught.extended(made_up, opinion), forecast=_forecast(blended, evidence, choice, teaching))
    if not len(copied):
        return taught
    # A row that the teachers could not have guessed lends its copies some of that doubt.
    doubted, view = F.one_hot(labels).float(), replace(view, axes=taught.basis)
    doubted[evidence.validated] = doubted[evidence.validated].lerp(blended.average.held_out, 0.5)
    taught = taught.extended(view(labelled[copied], rng), doubted[on(copied, known)])
    some = sample(len(unknown), min(room // 2, choice.features.unlabelled_copies), seed)
    return taught.extended(view(unlabelled[some], rng), guesses[on(some, known)]) if len(some) else taught


def _forecast(blended: Blend, evidence: Evidence, choice: Choice, teaching: Teaching) -> Forecast | None:
    if not len(truth := evidence.truth):
        return None
    held_out = unflattered(blended.average.held_out, evidence, teaching.teachers, choice.relevance)
    final, flattered, honest = (
        float((p.argmax(1) == truth).float().mean())
        for p in (blended.final.held_out, blended.average.held_out, held_out)
    )
    return Forecast.of(held_out, honest + final - flattered, truth, int(evidence.validated_groups.max()) + 1)


def _basis(wide: TrainingSet, spanning: int, telling: Tensor | None, teaching: Teaching, seed: int) -> Tensor | None:
    """A subspace whose size goes with this number of `spanning` rows, scaled to give rows a mean square of 1."""
    if spanning > min(teaching.span_rows, wide.n_features):
        return None
    unlabelled = sampled(wide.extras[: wide.n_unlabelled], max(spanning, EXAMPLE_ROWS), seed)
    real = torch.cat([wide.labelled, unlabelled])
    rank = max(shown_axes(spanning), min(32, shown_axes(len(real))))
    return unit_scaled(small_basis(real, rank, telling, teaching.least_rank, seed), wide.labelled)


def _gap(features: Tensor, seed: int) -> float:
    some = sampled(features, 4000, seed)
    nearest = squared_distances(some[:: max(1, len(some) // 500)], some).topk(2, largest=False).values[:, 1]
    return float((nearest.median() / features.shape[1]).sqrt())
