"""Both methods as a short list of stages, written once against an engine."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from classpull import pairs, passes, stages
from classpull.data.blocks import Block, Rest
from classpull.data.rows import Rows
from classpull.data.totals import Summary
from classpull.embedding import embedded
from classpull.engines.base import Engine, Ref
from classpull.engines.checkpoints import FOLDER, Checkpoints, fingerprint
from classpull.engines.local import LocalEngine
from classpull.features.choice import Choice
from classpull.io.location import Location
from classpull.model import Model
from classpull.networks.feed import Streamed
from classpull.networks.latents import Encoded
from classpull.networks.regressors import Examples, Slice
from classpull.recipes import Recipe
from classpull.teachers.training_set import TrainingSet
from classpull.validation import accuracy, hold_out


def fit(run: Run, source: Source, recipe: Recipe, folder: Location | None = None) -> Model:
    """The recipe's device is one that the engine has granted. Unfinished work is kept below `folder`."""
    engine, rest = run.engine, source.rest
    if rest and rest.n_labelled:
        with run.stage("statistics"):
            source = replace(source, whole=passes.summarise(engine, source.rows, rest, recipe.device))
    run.keep_work(folder, source, recipe)
    if recipe.photos:
        with run.stage("backbone"):
            source = replace(source, rows=embedded(engine, source.rows, recipe.photos, recipe.device))
    if recipe.other_sizes:
        recipe = _best_sizes(run, source.rows, recipe)
    run.summary |= {"layers": recipe.learning.sizes.layers, "engine": engine.name, "seed": recipe.seed}
    return learn(run, prepare(run, source, recipe), recipe)


def prepare(run: Run, source: Source, recipe: Recipe) -> Prepared:
    """The stages that depend only on the recipe's `features` and `teaching`."""
    engine = run.engine
    with run.stage("scaling"):
        choice, name = engine.run_pair(stages.fit_features, source.rows, recipe, source.whole)
    with run.stage("teacher"):
        data, used = engine.run_pair(stages.teach, source.rows, choice, recipe)
    streamed = source.rest.n_unlabelled if source.rest else 0
    run.summary |= {"scaling": engine.get(name), "unlabelled_rows_used": engine.get(used) + streamed}
    return Prepared(source, choice, data)


def learn(run: Run, prepared: Prepared, recipe: Recipe) -> Model:
    """The papers' stages, in their order."""
    engine, slices = run.engine, []
    source, choice, data = prepared.source, prepared.choice, prepared.data
    with run.stage("autoencoder"):
        streamed = passes.for_training(engine, choice, data, source.rest) if source.rest else None
        trained = engine.train(data, streamed, recipe, run.checkpoints)
        encoded, latents = engine.run_pair(stages.encode, data, trained, recipe)
        run.note("autoencoder", trained.device, trained.curve)
        del data, prepared  # the largest thing that the run holds
    if recipe.mapping:
        with run.stage("fold"):
            encoded, fold = _fold(run, source, streamed, encoded, latents, recipe)
        with run.stage("regressors"):
            slices = _regressors(run, engine.run(stages.make_examples, encoded, fold, recipe, gpu=True), recipe)
    with run.stage("decoder"):
        parts = (source.rows, choice, encoded, slices, source.whole)
        return engine.get(engine.run(stages.assemble, *parts, recipe, gpu=True))


@dataclass(frozen=True)
class Source:
    """A fit's rows. If there is a `rest`, then `rows` are a sample."""

    rows: Ref[Rows]
    labels: np.ndarray  # of its labelled rows
    rest: Rest | None = None
    whole: Summary | None = None

    @classmethod
    def of(cls, engine: Engine, rows: Rows) -> Source:
        return cls(engine.put(rows), rows.labelled.labels)


@dataclass(frozen=True)
class Prepared:
    source: Source
    choice: Ref[Choice]
    data: Ref[TrainingSet]


@dataclass
class Run:
    """A fit's bookkeeping."""

    engine: Engine = field(default_factory=lambda: cast(Engine, LocalEngine()))
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    summary: dict[str, Any] = field(
        default_factory=lambda: {"n_pairs": 0, "pairs_streamed": 0, "seconds": {}, "devices": {}, "loss_curves": {}}
    )

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        self.engine.progress(name, 0)
        yield
        self.engine.progress(name, 1)
        self.summary["seconds"][name] = round(time.perf_counter() - start, 3)

    def note(self, stage: str, device: str, curve: list[float]) -> None:
        self.summary["devices"][stage], self.summary["loss_curves"][stage] = device, curve

    def keep_work(self, folder: Location | None, source: Source, recipe: Recipe) -> None:
        if folder:
            blocks = source.rest and list(source.rest.stream.map(Block.checksums))
            rows, layout = source.rows, (self.engine.name, self.engine.num_workers, blocks)
            self.summary["checkpoint"] = self.engine.get(self.engine.run(fingerprint, rows, recipe, layout))
            own = folder / FOLDER / self.summary["checkpoint"]
            marker = own / f"started-{secrets.token_hex(4)}"  # new, so that no node has a private copy
            marker.write("")
            self.engine.check_visible(marker)
            self.checkpoints = Checkpoints(own)


def _fold(
    run: Run, source: Source, streamed: Streamed | None, encoded: Ref[Encoded], latents: Ref[np.ndarray], recipe: Recipe
) -> tuple[Ref[Encoded], Ref[pairs.Fold]]:
    """Also returns the latents, which have gained those of any streamed rows."""
    engine, mapping, labels, rest = run.engine, recipe.mapping, source.labels, source.rest
    assert mapping is not None
    sizes = rest.class_sizes if rest else np.bincount(labels)
    n_pairs = run.summary["n_pairs"] = pairs.count_pairs(sizes, mapping.partners)
    too_many = mapping.pairing == "auto" and not mapping.partners and n_pairs > engine.streamed_pairs
    closed = mapping.pairing == "closed" or too_many
    if streamed and rest and rest.n_labelled:
        encoded, latents, labels = passes.encode(engine, encoded, streamed, rest, not closed, recipe.device)
    if closed:
        return encoded, engine.run(stages.closed_fold, encoded, sizes)

    def counted() -> Iterator[pairs.Fold]:
        for fold in engine.fold(latents, pairs.Pairing.of(labels, mapping.partners, recipe.seed), recipe.device):
            run.summary["pairs_streamed"] += int(fold.counts.sum())
            engine.progress("fold", run.summary["pairs_streamed"] / max(1, n_pairs))
            yield fold

    return encoded, engine.put(pairs.merge(counted(), len(labels)))


def _regressors(run: Run, examples: Ref[Examples], recipe: Recipe) -> list[Slice]:
    assert recipe.mapping is not None
    size, features = recipe.mapping.per_task or run.engine.slice_size(recipe), range(recipe.learning.sizes.latent)
    parts = {f"regressors-{start}": features[start : start + size] for start in features[::size]}
    done = {name: saved for name in parts if (saved := run.checkpoints.load_part(name)) is not None}
    names = [name for name in parts if name not in done]
    run.summary["slices_resumed"] = len(done)
    for index, trained in run.engine.map(stages.train_slice, [(examples, parts[name], recipe) for name in names]):
        run.checkpoints.save_part(names[index], trained)
        done[names[index]] = trained
        run.engine.progress("regressors", len(done) / len(parts))
    run.summary["regressor_nodes"] = len(run.engine.nodes_used)
    slices = [done[name] for name in parts]
    curve = np.sum([piece.curve for piece in slices], 0) / len(features)
    run.note("regressors", max(piece.device for piece in slices), curve.tolist())
    return slices


def _best_sizes(run: Run, rows: Ref[Rows], recipe: Recipe) -> Recipe:
    """The second paper's Algorithm 1: the first of the sizes with the best validation accuracy."""
    options = [replace(recipe, learning=replace(recipe.learning, sizes=s), other_sizes=()) for s in recipe.other_sizes]
    with run.stage("depth"):
        split = run.engine.run(prepare_split, rows, recipe, gpu=True)
        accuracies = dict(run.engine.map(_held_out_accuracy, [(split, option) for option in options]))
    run.summary["accuracy_by_depth"] = {str(len(s.layers)): accuracies[i] for i, s in enumerate(recipe.other_sizes)}
    return options[max(sorted(accuracies), key=accuracies.__getitem__)]


def prepare_split(rows: Rows, recipe: Recipe, split: int = 0) -> tuple[Prepared, Rows]:
    """Most of the rows, prepared in this process, and the labelled rows that were held out."""
    kept, held = hold_out(rows, recipe.seed, split)
    return prepare(Run(), Source.of(Run().engine, kept), recipe), held


def _held_out_accuracy(split: tuple[Prepared, Rows], recipe: Recipe) -> float:
    return accuracy(learn(Run(), split[0], replace(recipe, advises=False)), split[1])
