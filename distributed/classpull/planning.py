"""From settings and the data's shape to a plan. No default depends on anything but that shape."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from classpull import limits
from classpull.config import CentroidSettings, MahalanobisSettings, Settings
from classpull.core.descent import Schedule
from classpull.core.plan import Plan
from classpull.errors import InputError


class Shape(NamedTuple):
    labelled: int
    unlabelled: int
    columns: int
    classes: int


def make_plan(settings: Settings, shape: Shape) -> Plan:
    if isinstance(settings, CentroidSettings):
        plan = _centroid(settings, shape)
    else:
        assert isinstance(settings, MahalanobisSettings)
        plan = _mahalanobis(settings, shape)
    sizes = [shape.columns, *plan.encoder_sizes, plan.latent_size, *plan.decoder_sizes, shape.columns]
    count = sum(a * b for a, b in pairwise(sizes)) + bool(plan.regressor_schedule) * 50 * plan.latent_size**2
    limits.check("weights", count, limits.PARAMETERS, f"The layers are {sizes}: choose smaller sizes.")
    return plan


def with_depth(plan: Plan, depth: int, width: int) -> Plan:
    """`depth` hidden layers in all, the code among them. With an even depth the encoder has one more."""
    return replace(plan, encoder_sizes=(width,) * (depth // 2), decoder_sizes=(width,) * ((depth - 1) // 2))


def _centroid(settings: CentroidSettings, shape: Shape) -> Plan:
    if settings.partners and settings.pairing == "closed":
        raise InputError(f"partners={settings.partners} has no closed form: use pairing='auto' or 'stream'.")
    width = 512 if shape.labelled + shape.unlabelled > 10_000 and shape.columns > 200 else 256
    given = settings.value("hidden_sizes", None)
    hidden = (width, 256) if given is None else (given,) if isinstance(given, int) else given
    plan = _shared(settings, shape, settings.value("latent_size", _room_for(shape.classes)))
    least = 800 if plan.latent_size <= 128 else 300  # the errors of many regressors average out
    steps = min(3000, max(least, shape.labelled // 30))
    regressors = Schedule(
        steps=settings.value("regressor_steps", steps),
        batch_size=256,
        learning_rate=0.08 / math.sqrt(max(plan.latent_size, 32)),
        weight_decay=0.01,
    )
    if plan.paper:  # Adam from 0.001, for as many steps as a few passes over the pairs would take
        regressors = Schedule(steps=settings.value("regressor_steps", 1500), batch_size=200, learning_rate=1e-3)
    return replace(
        plan,
        image_shape=None if plan.paper else _image_shape(settings.image_shape, shape.columns),
        encoder_sizes=hidden,
        decoder_sizes=(256,) if given is None else hidden[::-1],
        metric_weight=float(settings.autoencoder == "mahalanobis"),
        regressor_schedule=regressors,
        regressors_per_task=settings.value("regressors_per_task", None),
        partners=settings.partners,
        pairing=settings.pairing,
    )


def _mahalanobis(settings: MahalanobisSettings, shape: Shape) -> Plan:
    components = min(shape.columns, _room_for(shape.classes), settings.value("hidden_size", 256))
    plan = _shared(settings, shape, settings.value("n_components", components))
    width = settings.value("hidden_size", max(256, plan.latent_size))
    if plan.latent_size > width:
        raise InputError(f"n_components={plan.latent_size} exceeds hidden_size={width}, the widest layer.")
    rank = settings.value("metric_rank", plan.metric_rank)
    if rank > shape.columns:
        raise InputError(f"metric_rank={rank} exceeds the data's {shape.columns} columns.")
    depth = settings.value("depth", 4)
    if depth == "auto" and shape.classes < 2:
        raise InputError("depth='auto' compares depths by held-out accuracy, so it needs labels.")
    plan = replace(plan, metric_weight=settings.metric_weight, metric_rank=rank)
    return replace(plan, search_width=width) if depth == "auto" else with_depth(plan, depth, width)


def _shared(settings: Settings, shape: Shape, latent_size: int) -> Plan:
    paper = getattr(settings, "preset", None) is not None
    label_weight = settings.value("label_weight", 1.0)
    scaling = settings.value("scaling", "auto" if label_weight else "standard")
    if paper and scaling not in ("standard", "shared"):
        raise InputError(f"scaling={scaling!r} is not the paper's: with a preset use 'standard' or 'shared'.")
    batch_size = settings.value("batch_size", 256)
    rows = shape.labelled + shape.unlabelled
    steps = min(8000, max(1000, 30 * rows // 256))
    if (epochs := settings.value("epochs", None)) is not None:
        steps = epochs * math.ceil(rows / batch_size)
    return Plan(
        paper=paper,
        scaling=scaling,
        latent_size=latent_size,
        schedule=Schedule(
            steps=steps,
            batch_size=batch_size,
            learning_rate=settings.value("learning_rate", 4e-3),
            weight_decay=settings.value("weight_decay", 0.05),
            one_cycle=not paper,
        ),
        noise=settings.value("noise", None),
        label_weight=label_weight,
        metric_rank=min(16, shape.columns),
        device=settings.device,
        precision=settings.precision,
        seed=np.random.default_rng().bit_generator.random_raw() >> 33
        if settings.random_state is None
        else settings.random_state,
    )


def _room_for(classes: int) -> int:
    return 32 if classes <= 16 else 64


def _image_shape(given: tuple[int, ...] | None, columns: int) -> tuple[int, int, int] | None:
    if given is None:
        return None
    height, width, channels = (*given, 1)[:3]
    if height * width * channels != columns:
        raise InputError(f"image_shape={given} has {math.prod(given)} values, but the data has {columns} columns.")
    if channels > min(height, width):
        raise InputError(f"image_shape={given} should be (height, width, channels), with the channels last.")
    return height, width, channels
