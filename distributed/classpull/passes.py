"""The passes over streamed rows. Each block gives a small result where it lies, and those are added up here."""

from functools import partial

import numpy as np
import torch

from classpull.data.blocks import Block, Rest
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.data.totals import Summary, Totals
from classpull.engines.base import Engine, Ref
from classpull.features.choice import Choice
from classpull.networks.autoencoder import Autoencoder
from classpull.networks.feed import Feed, Streamed
from classpull.networks.latents import Encoded
from classpull.numerics.devices import CPU, on, pick_device, view
from classpull.numerics.sampling import class_lift
from classpull.teachers.training_set import TrainingSet
from classpull.teachers.view import View

KEPT_LATENTS = 100_000
"""Where the fold has a closed form, the regressors learn from about this many streamed rows."""


def summarise(engine: Engine, rows: Ref[Rows], rest: Rest, device: str) -> Summary:
    """The columns' statistics and the classes' means, over every labelled row."""
    sample, totals = engine.get(engine.run(_sample_totals, rows, device, gpu=True))
    for part in rest.stream.map(partial(_totals, sample, len(rest.class_sizes), device)):
        totals += part
    return totals.summary(sample)


def _sample_totals(rows: Rows, device: str) -> tuple[ColumnStats, Totals]:
    rows, where = rows.labelled, pick_device(device)
    stats = ColumnStats.of(rows, where)
    batches = ((stats.tamed(batch.tensor(where)), on(batch.labels, where)) for batch in rows.batches())
    return stats.to(CPU), Totals.of(batches, stats, rows.n_classes).to(CPU)


def _totals(sample: ColumnStats, n_classes: int, device: str, block: Block) -> Totals:
    return Totals.of(block.batches(pick_device(device)), sample.to(pick_device(device)), n_classes)


def for_training(engine: Engine, choice: Ref[Choice], data: Ref[TrainingSet], rest: Rest) -> Streamed:
    return Streamed(rest.stream, engine.get(engine.run(_feed, choice, data, rest.class_sizes, rest.sample_groups)))


def _feed(choice: Choice, data: TrainingSet, sizes: np.ndarray, groups: np.ndarray) -> Feed:
    held = np.setdiff1d(groups[data.label_weights.cpu().numpy() == 0], np.zeros(1, groups.dtype))
    return Feed(View(choice.features, data.basis), class_lift(sizes), held, [])


def encode(
    engine: Engine, encoded: Ref[Encoded], streamed: Streamed, rest: Rest, all_latents: bool, device: str
) -> tuple[Ref[Encoded], Ref[np.ndarray], np.ndarray]:
    """With the centres of every labelled row, and the latents of all or of some. Also those latents, and the labels."""
    found = engine.get(encoded).to(CPU)
    sums = found.centres.double() * found.labels.bincount()[:, None]
    rate, kept = 1 if all_latents else KEPT_LATENTS / rest.n_labelled, []
    for part, *some in rest.stream.map(partial(_latents, streamed.feed.view, found.network, len(sums), rate, device)):
        sums += view(part)
        kept.append(some)
    latents, labels = (view(np.concatenate(parts)) for parts in zip(*kept, strict=True))
    found = found.extended(latents, labels, (sums / view(rest.class_sizes)[:, None]).float())
    return engine.put(found), engine.put(found.latents.numpy()), found.labels.numpy()


def _latents(
    seen: View, network: Autoencoder, n_classes: int, rate: float, device: str, block: Block
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's sum of latents, and the latents and classes of a share of the rows."""
    where, labels = pick_device(device), block.labels[block.labels >= 0]
    seen, network = seen.to(where), network.to(where)
    parts = [network.encode(seen.of_cells(cells)).cpu() for cells, _ in block.batches(where)]
    latents = torch.cat(parts) if parts else network.encoder[-1].bias.cpu().new_zeros(0, network.latent_size)
    sums = latents.new_zeros(n_classes, network.latent_size).double().index_add_(0, view(labels), latents.double())
    kept = np.random.default_rng(len(labels)).random(len(labels)) < rate
    return sums.numpy(), latents.numpy()[kept], labels[kept]
