"""The second stage: extra rows for the networks to learn from, with a teacher's guess at their classes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classpull.core.graph import guess_unlabelled
from classpull.core.images import as_images, warp
from classpull.core.kernels import KernelTeacher, folds_of
from classpull.core.numerics import generator, linear, rare_class_lift, sample, squared_distances, uniform, view
from classpull.core.plan import Plan
from classpull.core.preparation import Lens, Rows, choose_lens

TEACHER_ROWS = 4000
"""Beyond this many labels the network learns better alone."""
MADE_UP_ROWS = 16_000
UNLABELLED_ROWS = 200_000
EXTRA_CELLS = 1 << 27
CALIBRATION_ROWS = 2000
NOISE = 0.4


@dataclass(frozen=True)
class Lesson:
    """What the autoencoder trains on, as seen through the lens."""

    lens: Lens
    rows: np.ndarray  # (n, features): the labelled rows
    labels: np.ndarray  # (n,)
    label_weights: np.ndarray  # (n,): 0 for rows whose labels are kept back for validation
    extras: np.ndarray  # (m, features): unlabelled, then made-up rows. They are never paired.
    guesses: np.ndarray | None  # (m, classes)
    n_unlabelled: int
    noise: float
    maps: tuple[int, int] | None  # if the features are edge maps: their grid and channels


def teach(rows: Rows, lens: Lens, plan: Plan) -> Lesson:
    features, labels = lens(rows.labelled), view(rows.labels)
    weights = rare_class_lift(rows.labels)
    room = max(1024, EXTRA_CELLS // max(features.shape[1], rows.n_classes))
    unlabelled = rows.unlabelled[sample(len(rows.unlabelled), min(UNLABELLED_ROWS, room), plan.seed)]
    extras = lens(unlabelled) if len(unlabelled) else features[:0]
    guesses = None

    if plan.label_weight and len(labels) <= TEACHER_ROWS:
        extras, guesses, gain = _guessed_rows(rows, lens, features, unlabelled, extras, room, plan)
        if len(unlabelled) and gain < 0.12 and not plan.image_shape and 2 * len(labels) < rows.labelled.shape[1]:
            # The unlabelled rows widen the span that the network has to learn in, which costs more than that.
            alone = replace(rows, unlabelled=rows.unlabelled[:0])
            return teach(alone, choose_lens(alone, plan), plan)
    elif plan.label_weight:
        weights[_kept_back(rows, plan.seed)] = 0

    grid = None if lens.scaler.image is None else int(lens.scaler.image[-1])
    return Lesson(
        lens=lens,
        rows=features.numpy(),
        labels=rows.labels,
        label_weights=weights,
        extras=extras.numpy(),
        guesses=None if guesses is None else guesses.numpy(),
        n_unlabelled=len(unlabelled),
        noise=_noise(features, plan.seed) if plan.noise is None else plan.noise,
        maps=(grid, features.shape[1] // grid**2) if grid else None,
    )


def _guessed_rows(
    rows: Rows, lens: Lens, features: Tensor, unlabelled: np.ndarray, extras: Tensor, room: int, plan: Plan
) -> tuple[Tensor, Tensor, float]:
    """The unlabelled rows (`extras` through the lens) and made-up ones, their classes, and the graph's gain."""
    rng, labels = generator(plan.seed, "teaching"), view(rows.labels)
    judged, groups = rows.judged(plan.seed)
    teacher = KernelTeacher(features, labels, view(judged), None if groups is None else view(groups))
    count = min(MADE_UP_ROWS, room, 200 * len(labels))
    anchors = view(rare_class_lift(rows.labels)).multinomial(count, replacement=True, generator=rng)
    parts, gain, images = [], 0.0, lens.scaler.image is not None
    if images:
        warped, anchors = anchors.tensor_split([count * 3 // 5])
        # A row that the teacher could not have guessed lends its warps some of that doubt.
        doubted = F.one_hot(labels, rows.n_classes).float()
        doubted[judged] = doubted[judged].lerp(teacher.held_out, 0.5)
        parts.append((_warped(rows.labelled, warped, lens, rng), doubted[warped]))
    if len(extras):
        guesses, gain = guess_unlabelled(teacher, rows, features, extras, plan.seed)
        parts.append((extras, guesses))
        if images:
            some = view(sample(len(extras), room // 2, plan.seed))
            parts.append((_warped(unlabelled, some, lens, rng), guesses[some]))
        if gain:  # the teacher's own guesses at made-up rows would now hold the network back
            anchors = anchors[: max(1, len(anchors) // 4 - len(extras))]
    blends = _blends(features, anchors, rng)
    parts.append((blends, teacher(blends)))
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts]), gain


def _blends(features: Tensor, anchors: Tensor, rng: torch.Generator) -> Tensor:
    """Made-up rows like the real ones: each anchor, moved toward another row and toward the data's cloud."""
    n, count = len(features), len(anchors)
    near = squared_distances(features, features).topk(min(20, n), largest=False).indices
    neighbours = near[anchors, torch.randint(near.shape[1], (count,), generator=rng)]
    anyone = torch.randint(n, (count,), generator=rng)
    others = torch.where(uniform(rng, count) < 0.5, neighbours, anyone)
    mixed = features[anchors].lerp_(features[others], uniform(rng, count, 1) * 0.6)
    cloud = linear(torch.randn(min(count, 4096), n, generator=rng), features.T.contiguous()) / n**0.5
    angle = uniform(rng, count, 1)
    return mixed.mul_(angle.cos()).addcmul_(cloud[torch.arange(count) % len(cloud)], angle.sin())


def _warped(rows: np.ndarray, anchors: Tensor, lens: Lens, rng: torch.Generator) -> Tensor:
    assert lens.scaler.image is not None
    made = []
    for part in anchors.split(max(1, (1 << 20) // rows.shape[1])):
        images = as_images(lens.scaler.units(rows[part.numpy()]), lens.scaler.image[:3].tolist())
        made.append(lens.scaler.features(warp(images, rng).permute(0, 2, 3, 1)))
    return torch.cat(made)


def _kept_back(rows: Rows, seed: int) -> np.ndarray:
    """Up to a tenth of the rows, in whole groups. Their labels pick the state to keep, and calibrate it."""
    folds = folds_of(rows.labels, rows.groups, max(10, len(rows.labels) // CALIBRATION_ROWS), seed).numpy()
    last = folds == folds.max()
    sizes, taken = (np.bincount(part, minlength=rows.n_classes) for part in (rows.labels, rows.labels[last]))
    return last & (4 * taken <= sizes)[rows.labels]


def _noise(features: Tensor, seed: int) -> float:
    """A share of the usual gap between neighbours, per feature. With few features, noise only blurs."""
    some, width = features[sample(len(features), 4000, seed)], features.shape[1]
    nearest = squared_distances(some[:: max(1, len(some) // 500)], some).topk(2, largest=False).values[:, 1]
    return NOISE * min(1, width / 300) * float((nearest.median() / width).sqrt())
