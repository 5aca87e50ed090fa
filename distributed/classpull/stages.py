"""The pipeline's stages as an engine calls them: each takes its inputs to the recipe's device."""

from dataclasses import replace

import numpy as np

from classpull import pairs
from classpull.advice.drift import Reference
from classpull.advice.importance import column_importance
from classpull.data.rows import Rows
from classpull.data.splits import assign_splits
from classpull.data.statistics import ColumnStats
from classpull.data.totals import Summary
from classpull.features.choice import Choice, choose_features
from classpull.model import Model
from classpull.networks import latents, mapper, regressors
from classpull.networks.autoencoder import Dense
from classpull.networks.decoder import Columns, refit_output
from classpull.networks.metric import unit_volume
from classpull.networks.training import Trained
from classpull.novelty import Novelty, UsualCells
from classpull.numerics.algebra import class_means
from classpull.numerics.devices import CPU, on, pick_device
from classpull.recipes import Recipe
from classpull.teachers.base import SPLITS
from classpull.teachers.training_set import TrainingSet, make_training_set

NOVELTY_ROWS = 10_000


def fit_features(rows: Rows, recipe: Recipe, whole: Summary | None = None) -> tuple[Choice, str]:
    """Also returns the name of the chosen features."""
    choice = choose_features(
        rows.labelled.inputs, recipe.features, pick_device(recipe.device), recipe.seed, whole.stats if whole else None
    )
    return choice, choice.name


def teach(rows: Rows, choice: Choice, recipe: Recipe) -> tuple[TrainingSet, int]:
    """Also returns how many unlabelled rows the training set holds."""
    data = make_training_set(rows.inputs, choice.to(pick_device(recipe.device)), recipe.teaching, recipe.seed)
    return data, data.n_unlabelled


def encode(data: TrainingSet, trained: Trained, recipe: Recipe) -> tuple[latents.Encoded, np.ndarray]:
    """Also returns the labelled rows' summands, which are all that the fold needs."""
    device = pick_device(recipe.device)
    encoded = latents.encode_rows(data.to(device), trained.network.to(device), recipe.seed)
    return encoded, encoded.summands.cpu().numpy()


def closed_fold(encoded: latents.Encoded, sizes: np.ndarray) -> pairs.Fold:
    table, labels = encoded.summands, encoded.labels
    means = encoded.centres if encoded.weights is None else class_means(table, labels, len(sizes))
    return pairs.closed_fold(table.cpu().numpy(), labels.cpu().numpy(), means.cpu().numpy(), sizes)


def make_examples(encoded: latents.Encoded, fold: pairs.Fold, recipe: Recipe) -> regressors.Examples:
    assert recipe.mapping is not None
    return mapper.make_examples(encoded.to(pick_device(recipe.device)), fold, recipe.mapping, recipe.seed)


def train_slice(examples: regressors.Examples, features: range, recipe: Recipe) -> regressors.Slice:
    assert recipe.mapping is not None
    own = replace(examples, targets=examples.targets[:, features.start : features.stop]).to(pick_device(recipe.device))
    return regressors.train(own, features, recipe.mapping.schedule, recipe.learning.precision, recipe.seed)


def fit_novelty(rows: Rows, choice: Choice, seed: int, limited: bool = False) -> Novelty:
    some, device = rows.labelled.inputs.by_weight(seed).even_sample(NOVELTY_ROWS, seed), choice.stats.mean.device
    features = some.map(lambda cells: choice.features(choice.stats.tamed(cells)), device)
    labels, splits = on(some.labels, device), on(assign_splits(some.labels, some.groups, SPLITS, seed), device)
    novelty = Novelty.fit(features, labels, seed)
    return novelty.limited(features, labels, splits, seed) if limited else novelty


def assemble(
    rows: Rows,
    choice: Choice,
    encoded: latents.Encoded,
    slices: list[regressors.Slice],
    whole: Summary | None,
    recipe: Recipe,
) -> Model:
    """The trained parts become one model, on the CPU, that reads and writes the user's own columns."""
    device = pick_device(recipe.device)
    choice, encoded = choice.to(device), encoded.to(device)
    network, basis, mapped_by = encoded.network, encoded.basis, None
    stats = ColumnStats.of(rows.labelled, device) if rows.embedder else choice.stats
    spread = stats.std if recipe.refit else choice.features.spread * (stats.high > stats.low)
    means = stats.standardised(whole.class_means.to(device)) if whole else stats.class_means(rows.labelled)
    if recipe.refit:
        output = refit_output(encoded, rows.labelled, stats, means, choice.features, recipe.refit, recipe.seed)
        network = replace(network, decoder=(*network.decoder[:-1], output))
    if basis is not None:
        first = Dense(network.encoder[0].weight @ basis, network.encoder[0].bias)
        network = replace(network, encoder=(first, *network.encoder[1:]))
    if network.metric is not None:
        network = replace(network, metric=unit_volume(network.metric if basis is None else basis.T @ network.metric))
    if recipe.mapping:
        mapped_by = mapper.Mapper.of(regressors.join(slices), encoded, recipe.mapping)
    model = Model(
        columns=Columns(stats.mean, spread),
        embedder=rows.embedder,
        features=choice.features,
        autoencoder=network,
        mapper=mapped_by,
        novelty=fit_novelty(rows, choice, recipe.seed, recipe.advises),
        usual_cells=UsualCells.of(stats),
        calibration=encoded.calibration,
    )
    if recipe.advises:
        importance = column_importance(rows.labelled, stats, None if rows.embedder else choice.features, recipe.seed)
        sizes = on(np.bincount(np.unique([rows.labelled.labels, rows.labelled.groups], axis=1)[0]), device)
        model = replace(model, importances=importance.overall, reference=Reference(stats, means, sizes))
    return model.mapped(lambda tensor: tensor.to(CPU).contiguous())
