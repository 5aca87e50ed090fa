"""What the autoencoder trains on: the labelled rows, and extra rows with the teachers' guess at their classes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.data.rows import Rows
from classpull.data.splits import can_be_validated, validation_tenth
from classpull.features.choice import Choice
from classpull.features.span import Span, small_basis, telling_directions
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
    wide = n <= min(teaching.span_rows, width) and not features.can_augment
    real = TrainingSet(
        known, on(labelled.labels, device), on(weights, device), unknown, len(unknown), _gap(known, seed), width
    )
    real = replace(real, grid=features.grid)
    if not teaching.teachers or not (teaching.made_up_rows or len(unknown)):
        return _narrowed(real, teaching, seed) if wide else real

    span = Span.of(known) if wide else None
    evidence = _evidence(labelled, weights > 0, known, unknown, span, teaching, seed)
    opinions = [opinion for teacher in teaching.teachers for opinion in teacher.fit(evidence)]
    blended = blend(opinions, evidence, span(unknown) if span else unknown)
    guesses = blended.final.unlabelled
    assert guesses is not None and blended.average.predict is not None
    if wide and 2 * n < width and blended.gain < teaching.widening_gain:
        real, guesses = replace(real, extras=known[:0], n_unlabelled=0), guesses[:0]
    taught = replace(real, guesses=guesses, forecast=_forecast(blended, evidence, choice, teaching))
    if not teaching.made_up_rows:
        return taught

    rng = Random(seed, "teaching", device)
    anchors = rng.choice(rare_class_lift(labelled.labels), min(teaching.made_up_rows, room, 200 * n))
    if features.can_augment:
        distorted, anchors = np.split(anchors, [len(anchors) * 3 // 5])
        # A row that the teachers could not have guessed lends its copies some of that doubt.
        doubted = F.one_hot(evidence.labels).float()
        doubted[evidence.validated] = doubted[evidence.validated].lerp(blended.average.held_out, 0.5)
        more = [(augmented(labelled[distorted], features, rng), doubted[on(distorted, device)])]
        if len(some := sample(real.n_unlabelled, room // 2, seed)):
            more.append((augmented(unlabelled[some], features, rng), guesses[on(some, device)]))
    else:
        more = []
    if blended.gain and real.n_unlabelled:  # guesses that lack the unlabelled rows' help would hold the network back
        anchors = anchors[: max(1, len(anchors) // 4 - real.n_unlabelled)]
    made_up = blends(evidence.labelled, on(anchors, device), rng)
    opinion = blended.average.predict(made_up)
    if span:
        telling = telling_directions(sampled(made_up, 4000, seed), sampled(opinion, 4000, seed))
        taught = _narrowed(taught, teaching, seed, span.lifted(telling))
        made_up = span.lifted(made_up, taught.basis)
    extras, guessed = zip((taught.extras, guesses), *more, (made_up, opinion), strict=True)
    return replace(taught, extras=torch.cat(extras), guesses=torch.cat(guessed))


def _evidence(
    rows: Rows, seen: np.ndarray, known: Tensor, unknown: Tensor, span: Span | None, teaching: Teaching, seed: int
) -> Evidence:
    """Teachers get only the `seen` rows, so that the others can still validate the network."""
    rows, known = (rows, known) if seen.all() else (rows[seen], known[on(seen, known)])
    validated = even_sample(rows.labels, teaching.validated_rows, seed)
    if not can_be_validated(rows.labels, rows.groups).any():
        validated = validated[:0]
    everything = torch.cat([known, unknown]) if len(unknown) else known
    return Evidence(rows, on(validated, known), span(known) if span else known, everything, seed)


def _forecast(blended: Blend, evidence: Evidence, choice: Choice, teaching: Teaching) -> Forecast | None:
    if not teaching.made_up_rows or not len(truth := evidence.truth):
        return None
    groups = evidence.rows.groups[evidence.validated.cpu().numpy()]
    held_out = own = blended.average.held_out
    if choice.relevance and 2 * len(choice.relevance.weights) > len(truth) and len(np.unique(groups)) > 2:
        held_out = reweighed_held_out(evidence, teaching.teachers, choice.relevance)
    final, flattered, honest = (
        float((p.argmax(1) == truth).float().mean()) for p in (blended.final.held_out, own, held_out)
    )
    return Forecast.of(held_out, honest + final - flattered, truth, len(np.unique(groups)))


def _narrowed(wide: TrainingSet, teaching: Teaching, seed: int, telling: Tensor | None = None) -> TrainingSet:
    """The rows in a small subspace, with a mean square of 1, unless there are too many for one to help."""
    real = torch.cat([wide.labelled, wide.extras])
    if len(real) > min(teaching.span_rows, real.shape[1]):
        return wide
    basis = small_basis(real, telling, teaching.least_rank, seed)
    scale = float(linear(wide.labelled, basis).square().mean().clamp(min=1e-12).rsqrt())
    labelled, extras = (by_batch(lambda part: linear(part, basis * scale), t) for t in (wide.labelled, wide.extras))
    gap = wide.gap * (wide.n_features / len(real)) ** 0.5 * scale
    return replace(wide, labelled=labelled, extras=extras, basis=basis * scale, gap=gap, n_features=len(real))


def _gap(features: Tensor, seed: int) -> float:
    some = sampled(features, 4000, seed)
    nearest = squared_distances(some[:: max(1, len(some) // 500)], some).topk(2, largest=False).values[:, 1]
    return float((nearest.median() / features.shape[1]).sqrt())
