"""From settings and the data's shape to a recipe. No default depends on anything but that shape."""

import math
import secrets
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from classpull import limits, recipes
from classpull.config import DEPTHS, CentroidSettings, MahalanobisSettings, Settings
from classpull.data.rows import Rows
from classpull.errors import InputError
from classpull.features.base import Candidate
from classpull.features.image import Edges
from classpull.features.signal import SHORTEST, Signal
from classpull.features.span import shown_axes
from classpull.networks.autoencoder import Sizes
from classpull.networks.descent import Schedule
from classpull.networks.mapper import Mapping
from classpull.networks.regressors import UNITS
from classpull.networks.training import Learning
from classpull.recipes import Recipe


class Shape(NamedTuple):
    labelled: int
    unlabelled: int
    columns: int
    classes: int
    streamed: int = 0  # of the rows, those that are not in the sample

    @classmethod
    def of(cls, rows: Rows) -> Shape:
        return cls(len(rows.labelled), len(rows.unlabelled), rows.width, rows.n_classes)

    @property
    def is_narrow(self) -> bool:
        """Whether the network gets few labels and few inputs. Wide data's inputs are its principal axes."""
        return (
            min(self.columns, shown_axes(self.labelled)) <= recipes.FEW_INPUTS and self.labelled <= recipes.FEW_LABELS
        )


def make_recipe(settings: Settings, shape: Shape) -> Recipe:
    if isinstance(settings, CentroidSettings):
        recipe = _centroid(settings, shape)
    else:
        assert isinstance(settings, MahalanobisSettings)
        recipe = _mahalanobis(settings, shape)
    learning = recipe.learning
    sizes = [shape.columns, *learning.sizes.layers, shape.columns]
    count = sum(a * b for a, b in pairwise(sizes)) + bool(recipe.mapping) * UNITS * learning.sizes.latent**2
    limits.check("weights", count, limits.PARAMETERS, f"The layers are {sizes}: choose smaller sizes.")
    least_rank = learning.metric_rank if learning.terms.metric_weight else 1
    return replace(recipe, teaching=replace(recipe.teaching, least_rank=least_rank))


def _centroid(settings: CentroidSettings, shape: Shape) -> Recipe:
    if settings.partners and settings.pairing == "closed":
        raise InputError(f"partners={settings.partners} has no closed form: use pairing='auto' or 'stream'.")
    recipe = recipes.FIRST_PAPER if settings.preset else recipes.CENTROID
    if not settings.image_shape or uses_backbone(settings):  # edge maps have the warps to learn too
        recipe = _shortened(recipe, settings, shape)
    recipe = _adapted(recipe, settings, shape)
    sizes = replace(recipe.learning.sizes, latent=settings.value("latent_size", _room_for(shape.classes)))
    if (given := settings.value("hidden_sizes", None)) is not None:
        hidden = (given,) if isinstance(given, int) else given
        sizes = replace(sizes, encoder=hidden, decoder=hidden[::-1])
    elif shape.labelled + shape.unlabelled > 10_000 and shape.columns > recipes.MANY_COLUMNS:
        sizes = replace(sizes, encoder=(512, 256))

    mapping = recipe.mapping
    assert mapping is not None
    if not settings.preset:
        recipe, mapping = _for_images(recipe, settings, shape.columns), _mapping(mapping, shape.labelled, sizes.latent)
    return replace(
        recipe,
        learning=_with_metric(replace(recipe.learning, sizes=sizes), float(settings.autoencoder == "mahalanobis")),
        mapping=replace(
            mapping,
            schedule=replace(mapping.schedule, steps=settings.value("regressor_steps", mapping.schedule.steps)),
            per_task=settings.value("regressors_per_task", None),
            partners=settings.partners,
            pairing=settings.pairing,
        ),
    )


def _mapping(usual: Mapping, labelled: int, latent: int) -> Mapping:
    schedule = replace(usual.schedule, learning_rate=usual.schedule.learning_rate / math.sqrt(max(latent, 32)))
    if labelled > recipes.FEW_LABELS and usual.pull_from_classes:
        # So many labels draw sharper borders than fifty units can follow, so the head's guess starts the pull.
        return replace(usual, schedule=replace(schedule, steps=200), pull_from_classes=2)
    least = schedule.steps if latent <= 128 else 200  # the errors of many regressors average out
    return replace(usual, schedule=replace(schedule, steps=min(3000, max(least, labelled // 30))))


def _shortened(recipe: Recipe, settings: CentroidSettings | MahalanobisSettings, shape: Shape) -> Recipe:
    """With less training, as far as small data allows."""
    few = shape.labelled + shape.unlabelled <= recipes.FEW_ROWS and shape.classes <= recipes.SOME_CLASSES
    if settings.preset or settings.label_weight == 0 or not few:
        return recipe
    recipe = recipes.for_few_rows(recipe)
    if not shape.is_narrow:
        return recipes.for_few_labels(recipe) if shape.labelled <= recipes.FEW_LABELS else recipe
    recipe, free = recipes.for_few_inputs(recipe), getattr(settings, "hidden_sizes", None) == "auto"
    return recipes.for_few_classes(recipe) if free and shape.classes <= recipes.FEW_CLASSES else recipe


def _mahalanobis(settings: MahalanobisSettings, shape: Shape) -> Recipe:
    recipe = recipes.SECOND_PAPER if settings.preset else recipes.M_AE
    recipe = _adapted(_shortened(recipe, settings, shape), settings, shape)
    components = min(shape.columns, _room_for(shape.classes), settings.value("hidden_size", 256))
    latent = settings.value("n_components", components)
    if latent > (width := settings.value("hidden_size", max(256, latent))):
        raise InputError(f"n_components={latent} exceeds hidden_size={width}, the widest layer.")
    if (rank := settings.value("metric_rank", recipe.learning.metric_rank)) > shape.columns:
        raise InputError(f"metric_rank={rank} exceeds the data's {shape.columns} columns.")
    if (depth := settings.value("depth", 4)) == "auto" and shape.classes < 2:
        raise InputError("depth='auto' compares depths by held-out accuracy, so it needs labels.")
    sizes = tuple(Sizes.of_depth(option, width, latent) for option in (DEPTHS if depth == "auto" else [depth]))
    learning = _with_metric(replace(recipe.learning, sizes=sizes[0], metric_rank=rank), settings.metric_weight)
    return replace(recipe, learning=learning, other_sizes=sizes if depth == "auto" else ())


def _with_metric(learning: Learning, weight: float) -> Learning:
    return replace(learning, terms=replace(learning.terms, metric_weight=weight))


def _schedule(usual: Schedule, settings: Settings, shape: Shape, streamed_share: float) -> Schedule:
    """It is the same for any number of workers. Many rows get batches that are worth sharing out."""
    rows, batch_size, rate = shape.labelled + shape.unlabelled, usual.batch_size, usual.learning_rate
    steps, decay = min(8000, max(usual.steps, 30 * rows // 256)), usual.weight_decay
    free, wide = usual.one_cycle and settings.batch_size == "auto", shape.columns > recipes.MANY_COLUMNS
    if free and (shape.labelled >= recipes.MANY_ROWS or shape.streamed):
        steps, batch_size, rate = max(usual.steps, steps // 8), 8 * batch_size, rate * (2 if wide else 4)
    elif free and wide and shape.labelled >= recipes.AMPLE_LABELS and settings.label_weight != 0:
        # Wide inputs are slow to pass over, and with more decay fewer passes learn as much.
        steps, batch_size, rate, decay = max(usual.steps, steps // 5), 2 * batch_size, 2.5 * rate, recipes.STRONG_DECAY
    batch_size = settings.value("batch_size", batch_size)
    if (epochs := settings.value("epochs", None)) is not None:
        steps = epochs * math.ceil(rows / batch_size)
    if shape.streamed:  # every row is seen at least once
        steps = max(steps, math.ceil(1.02 * shape.streamed / (streamed_share * batch_size)))
    rate, decay = settings.value("learning_rate", rate), settings.value("weight_decay", decay)
    return replace(usual, steps=steps, batch_size=batch_size, learning_rate=rate, weight_decay=decay)


def _adapted(recipe: Recipe, settings: Settings, shape: Shape) -> Recipe:
    """With the settings that both methods have."""
    recipe = replace(recipe, features=_for_signals(recipe.features, settings.signal_shape, shape.columns))
    candidates, label_weight = recipe.features, settings.value("label_weight", recipe.learning.terms.label_weight)
    if not label_weight:
        recipe = recipes.without_labels(recipe)
    elif shape.labelled > recipes.MANY_LABELS:
        recipe = recipes.with_many_labels(recipe)
        if shape.labelled >= recipes.MANY_ROWS and recipe.learning.schedule.one_cycle:  # a preset stays as it is
            recipe = recipes.for_many_rows(recipe)
    if label_weight and shape.classes > max(recipes.SOME_CLASSES, shape.labelled / recipes.SMALL_CLASS):
        recipe = recipes.for_small_classes(recipe)
    if (scaling := settings.value("scaling", None)) is not None:
        if not (chosen := tuple(candidate for candidate in candidates if candidate.name == scaling)):
            names = ", ".join(repr(candidate.name) for candidate in candidates)
            raise InputError(f"scaling={scaling!r} does not go with the preset or signal_shape. Choose from {names}.")
        recipe = replace(recipe, features=chosen)
    elif settings.signal_shape == "auto" and (shape.streamed or shape.labelled >= recipes.MANY_ROWS):
        # They cost a millisecond a row, which is a hundred times what the network does.
        recipe = replace(recipe, features=tuple(c for c in recipe.features if c.name != "convolutions"))

    # Streamed rows without labels have no teacher's guess either, so they leave the sample half of each batch.
    share = min(
        7 / 8 if shape.labelled > shape.unlabelled else 1 / 2, shape.streamed / (shape.labelled + shape.unlabelled)
    )
    learning = replace(
        recipe.learning,
        schedule=_schedule(recipe.learning.schedule, settings, shape, share),
        streamed_share=share,
        noise=settings.value("noise", recipe.learning.noise),
        terms=replace(recipe.learning.terms, label_weight=label_weight),
        metric_rank=min(recipe.learning.metric_rank, shape.columns),
        precision=settings.precision,
    )
    seed = secrets.randbits(31) if settings.random_state is None else settings.random_state
    return replace(recipe, learning=learning, device=settings.device, seed=seed)


def _for_signals(candidates: tuple[Candidate, ...], given: Any, columns: int) -> tuple[Candidate, ...]:
    others = tuple(candidate for candidate in candidates if not isinstance(candidate, Signal))
    if given == "auto" or given is None:
        return candidates if given and columns >= SHORTEST else others
    length, channels = (*given, 1)[:2]
    if length * channels != columns:
        raise InputError(f"signal_shape={given} has {math.prod(given)} values, but the data has {columns} columns.")
    if length < 8:
        raise InputError(f"signal_shape={given} should be (length, channels), with a length of at least 8.")
    return (*others, *(replace(c, shape=(length, channels)) for c in candidates if isinstance(c, Signal)))


def _room_for(classes: int) -> int:
    return 32 if classes <= recipes.FEW_CLASSES else 64


def uses_backbone(settings: Settings) -> bool:
    return isinstance(settings, CentroidSettings) and bool(settings.image_shape and _backbone(settings))


def _backbone(settings: CentroidSettings) -> str | None:
    if settings.backbone != "auto" or settings.image_shape is None:
        return settings.backbone
    height, width, channels = (*settings.image_shape, 1)[:3]
    return recipes.DEFAULT_BACKBONE if channels in (3, 4) and min(height, width) >= recipes.PHOTO_SIDE else None


def _for_images(recipe: Recipe, settings: CentroidSettings, columns: int) -> Recipe:
    given, backbone = settings.image_shape, settings.backbone
    if given is None:
        if backbone not in ("auto", None):
            raise InputError(f"backbone={backbone!r} is for images, so it needs image_shape.")
        return recipe
    if isinstance(settings.signal_shape, tuple):
        raise InputError(
            f"Rows are images or signals, but image_shape={given} and signal_shape={settings.signal_shape}."
        )
    height, width, channels = shape = (*given, 1)[:3]
    if height * width * channels != columns:
        raise InputError(f"image_shape={given} has {math.prod(given)} values, but the data has {columns} columns.")
    if channels > min(height, width):
        raise InputError(f"image_shape={given} should be (height, width, channels), with the channels last.")
    if backbone := _backbone(settings):
        return replace(recipe, photos=recipes.Photos(backbone, shape), features=recipes.EMBEDDINGS)
    grids = [7, 12] if min(height, width) >= 32 else [7]
    return replace(recipe, features=(*(Edges(shape, cells) for cells in grids), recipes.PIXELS))
