"""The methods as values. A stage reads its own part of a recipe, and never asks which method it serves."""

from dataclasses import dataclass, replace

from classpull.features.base import Candidate
from classpull.features.decorrelated import Decorrelation
from classpull.features.mixed import Counts, Mixed
from classpull.features.signal import Convolutions, Derivatives, Signal, Spectrum
from classpull.features.table import Scaling
from classpull.networks.autoencoder import Sizes
from classpull.networks.decoder import Refit
from classpull.networks.descent import Schedule
from classpull.networks.loss import Terms
from classpull.networks.mapper import Mapping
from classpull.networks.training import Learning, training_error, validation_loss
from classpull.teachers.base import SPAN_ROWS
from classpull.teachers.graph import GraphTeacher
from classpull.teachers.kernel import KernelTeacher
from classpull.teachers.linear import LinearTeacher
from classpull.teachers.training_set import Teaching
from classpull.teachers.trees import ForestTeacher


@dataclass(frozen=True)
class Photos:
    backbone: str
    shape: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`planning.py` adapts one of those below to the user's settings and to the data's shape."""

    photos: Photos | None = None
    """If set, the features are made of the rows' embeddings."""
    features: tuple[Candidate, ...]
    teaching: Teaching
    learning: Learning
    mapping: Mapping | None = None
    """None: the code is the output."""
    refit: Refit | None = None
    """None: the decoder stays as it was trained."""
    other_sizes: tuple[Sizes, ...] = ()
    """If there are any, validation chooses the autoencoder's sizes among these."""
    advises: bool = True
    """Whether the model learns which rows to trust and which columns matter. A trial has no use for that."""
    device: str = "auto"
    seed: int = 0


SCALINGS = (
    Scaling("standard"),
    Scaling("relevance", steepness=0.5),
    Scaling("selective", steepness=2.5, doubt=1.25),  # a few chosen columns are often a fluke of few rows
    Scaling("shared", shared=True),
    Scaling("relevance-root", root=True, steepness=1),
    Scaling("shared-root", shared=True, root=True),
    Decorrelation("decorrelated", doubt=1.2),  # it also damps the classes' own differences
)
SIGNALS = (
    Signal("derivatives", Derivatives, for_spectra=0.3, for_series=1),
    Signal("convolutions", Convolutions, for_spectra=0.8, for_series=0.35),
    Signal("spectrum", Spectrum, for_spectra=1.2, for_series=1.2),
)
TABLES = (*SCALINGS, Mixed("mixed", steepness=0.3), Counts("counts"), Counts("counts-relevance", 1))
PIXELS = Scaling("shared", shared=True, doubt=1.25)
"""The rival of edge maps, which will also gain from warps."""
EMBEDDINGS = (Scaling("shared", shared=True),)
DEFAULT_BACKBONE = "facebook/dinov2-small"
PHOTO_SIDE = 32
"""Colour images with at least this many pixels a side count as photographs."""
GRAPHS = (GraphTeacher(n_axes=64, whitening=0), GraphTeacher(n_axes=128, whitening=0.5))

FEW_ROWS, FEW_LABELS, FEW_CLASSES, SOME_CLASSES, FEW_INPUTS = 3000, 1000, 16, 64, 64
AMPLE_LABELS, MANY_ROWS, MANY_COLUMNS = 40_000, 100_000, 200
SMALL_CLASS = 200
STRONG_DECAY = 0.3
MANY_LABELS = 4000
"""Beyond this many the network learns better without the kernel teacher."""

CENTROID = Recipe(
    features=(*TABLES, *SIGNALS),
    teaching=Teaching(
        teachers=(KernelTeacher(), LinearTeacher(), ForestTeacher(), *GRAPHS),
        made_up_rows=16_000,
        span_rows=SPAN_ROWS,
        most_axes=256,
    ),
    learning=Learning(
        sizes=Sizes((256, 256), 32, (256,)),
        schedule=Schedule(steps=1000, batch_size=256, learning_rate=4e-3, weight_decay=0.05),
        terms=Terms(label_weight=1),
        labelled_share=0.125,
        rebuilt_rows=64,
    ),
    mapping=Mapping(
        schedule=Schedule(steps=800, batch_size=256, learning_rate=0.08, weight_decay=0.01),
        guessed_rows=True,
        pull_from_classes=33,
        bounded=True,
    ),
    refit=Refit(blend_weight=10),
)
M_AE = replace(
    CENTROID,
    learning=replace(CENTROID.learning, terms=Terms(label_weight=1, metric_weight=1)),
    mapping=None,
    refit=Refit(),
)

FIRST_PAPER = Recipe(
    features=tuple(
        replace(scaling, normalised=False) for scaling in SCALINGS if scaling.name in ("standard", "shared")
    ),
    teaching=Teaching(),
    learning=Learning(
        sizes=CENTROID.learning.sizes,
        schedule=Schedule(steps=1000, batch_size=256, learning_rate=1e-3, one_cycle=False),
        noise=0,
    ),
    # Adam from 0.001, for as many steps as a few passes over the pairs would take.
    mapping=Mapping(schedule=Schedule(steps=1500, batch_size=200, learning_rate=1e-3), weigh_by_pairs=True),
)
SECOND_PAPER = replace(
    FIRST_PAPER,
    learning=replace(FIRST_PAPER.learning, terms=Terms(metric_weight=1), criterion=training_error),
    mapping=None,
)


def without_labels(recipe: Recipe) -> Recipe:
    """The labels do not shape the encoder."""
    return replace(
        recipe,
        features=recipe.features[:1],
        teaching=replace(recipe.teaching, teachers=(), made_up_rows=0, most_axes=None),
        learning=replace(recipe.learning, labelled_share=None, rebuilt_rows=None),
        mapping=recipe.mapping and replace(recipe.mapping, guessed_rows=False, pull_from_classes=None),
    )


def for_few_rows(recipe: Recipe) -> Recipe:
    """A few rows' latents are soon mapped."""
    mapping = recipe.mapping
    return replace(
        recipe, mapping=mapping and replace(mapping, schedule=replace(mapping.schedule, steps=300, learning_rate=0.12))
    )


def for_few_labels(recipe: Recipe) -> Recipe:
    """However many the inputs, a few hundred labels teach no more than a tapered encoder learns in fewer steps."""
    learning = recipe.learning
    schedule = replace(learning.schedule, steps=800, learning_rate=6e-3, weight_decay=0.1)
    return replace(
        recipe, learning=replace(learning, sizes=replace(learning.sizes, encoder=(256, 128)), schedule=schedule)
    )


def for_few_inputs(recipe: Recipe) -> Recipe:
    """What teachers make of a few rows with few inputs is simple, and a network soon agrees with them."""
    schedule = replace(recipe.learning.schedule, steps=400, learning_rate=8e-3)
    return replace(
        recipe,
        teaching=replace(recipe.teaching, made_up_rows=8000),
        learning=replace(recipe.learning, schedule=schedule),
    )


def for_few_classes(recipe: Recipe) -> Recipe:
    """With few classes too, a smaller network does."""
    assert recipe.mapping is not None
    learning, regressors = recipe.learning, replace(recipe.mapping.schedule, steps=250, batch_size=128)
    return replace(
        recipe,
        learning=replace(
            learning,
            sizes=replace(learning.sizes, encoder=(96, 96), decoder=(96,)),
            schedule=replace(learning.schedule, steps=300, batch_size=128, learning_rate=2e-2),
        ),
        mapping=replace(recipe.mapping, schedule=regressors),
    )


def with_many_labels(recipe: Recipe) -> Recipe:
    """Some labels validate the network, and it joins the graph in guessing the unlabelled rows' classes."""
    graphs = tuple(teacher for teacher in recipe.teaching.teachers if teacher == GRAPHS[0])
    return replace(
        recipe,
        teaching=replace(recipe.teaching, teachers=graphs, made_up_rows=0, validation_rows=2000, most_axes=None),
        learning=replace(
            recipe.learning,
            labelled_share=0.5,
            terms=replace(recipe.learning.terms, self_trust=1),
            criterion=recipe.learning.criterion or validation_loss,
        ),
    )


def for_many_rows(recipe: Recipe) -> Recipe:
    """Large batches bring little noise of their own."""
    schedule = replace(recipe.learning.schedule, weight_decay=STRONG_DECAY)
    return replace(recipe, learning=replace(recipe.learning, schedule=schedule, gap_share=0.7))


def for_small_classes(recipe: Recipe) -> Recipe:
    """A network would learn many small classes by heart, however few the features."""
    return replace(recipe, learning=replace(recipe.learning, gap_share=0.6, noisy_features=1))
