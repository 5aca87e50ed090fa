"""Both methods as a short list of stages, written once against an engine."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from classpull import pairs, stages
from classpull.data.rows import Rows
from classpull.embedding import embedded
from classpull.engines.base import Engine, Ref
from classpull.engines.checkpoints import FOLDER, Checkpoints, fingerprint
from classpull.engines.local import LocalEngine
from classpull.features.choice import Choice
from classpull.io.location import Location
from classpull.model import Model
from classpull.networks.regressors import Examples, Slice
from classpull.recipes import Recipe
from classpull.teachers.training_set import TrainingSet
from classpull.validation import accuracy, hold_out


def fit(engine: Engine, source: "Source", recipe: Recipe, folder: Location | None = None) -> tuple[Model, dict]:
    """Returns the model and a summary of the run. Unfinished work is kept below `folder`."""
    recipe = replace(recipe, device=engine.claim(recipe.device, engine.num_workers))
    run, rows = Run(engine), source.load(engine)
    run.keep_work(folder, rows, recipe)
    if recipe.photos:
        with run.stage("backbone"):
            rows = embedded(engine, rows, recipe.photos, recipe.device)
    if recipe.other_sizes:
        recipe = _best_sizes(run, rows, recipe)
    model = learn(run, prepare(run, rows, source.labels, recipe), recipe)
    return model, run.summary | {"layers": recipe.learning.sizes.layers, "engine": engine.name, "seed": recipe.seed}


def prepare(run: "Run", rows: Ref[Rows], labels: np.ndarray, recipe: Recipe) -> "Prepared":
    """The stages that depend only on the recipe's `features` and `teaching`."""
    engine = run.engine
    with run.stage("scaling"):
        choice, name = engine.run_pair(stages.fit_features, rows, recipe)
    with run.stage("teacher"):
        data, used = engine.run_pair(stages.teach, rows, choice, recipe)
    run.summary |= {"scaling": engine.get(name), "unlabelled_rows_used": engine.get(used)}
    return Prepared(rows, labels, choice, data)


def learn(run: "Run", prepared: "Prepared", recipe: Recipe) -> Model:
    """The papers' stages, in their order."""
    engine, slices = run.engine, []
    rows, labels, choice, data = prepared.rows, prepared.labels, prepared.choice, prepared.data
    with run.stage("autoencoder"):
        trained = engine.train(data, recipe, run.checkpoints)
        encoded, latents = engine.run_pair(stages.encode, data, trained, recipe)
        run.note("autoencoder", trained.device, trained.curve)
        del data, prepared  # the largest thing that the run holds
    if recipe.mapping:
        with run.stage("fold"):
            fold = _fold(run, latents, labels, recipe)
        with run.stage("regressors"):
            slices = _regressors(run, engine.run(stages.make_examples, encoded, fold, recipe, gpu=True), recipe)
    with run.stage("decoder"):
        return engine.get(engine.run(stages.assemble, rows, choice, encoded, slices, recipe, gpu=True))


@dataclass(frozen=True)
class Source:
    """A fit's rows, or a way for a worker to read them so that the driver never holds them."""

    labels: np.ndarray  # of the labelled rows
    rows: Rows | Callable[[], Rows]
    file: Location | None = None

    @classmethod
    def of(cls, rows: Rows) -> "Source":
        return cls(rows.labelled.labels, rows)

    def load(self, engine: Engine) -> Ref[Rows]:
        if isinstance(self.rows, Rows):
            return engine.put(self.rows)
        if self.file:
            engine.check_visible(self.file)
        return engine.run(self.rows)


@dataclass(frozen=True)
class Prepared:
    rows: Ref[Rows]
    labels: np.ndarray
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

    def keep_work(self, folder: Location | None, rows: Ref[Rows], recipe: Recipe) -> None:
        if folder:
            layout = (self.engine.name, self.engine.num_workers)
            self.summary["checkpoint"] = self.engine.get(self.engine.run(fingerprint, rows, recipe, layout))
            own = folder / FOLDER / self.summary["checkpoint"]
            marker = own / f"started-{secrets.token_hex(4)}"  # new, so that no node has a private copy
            marker.write("")
            self.engine.check_visible(marker)
            self.checkpoints = Checkpoints(own)


def _fold(run: Run, latents: Ref[np.ndarray], labels: np.ndarray, recipe: Recipe) -> Ref[pairs.Fold]:
    engine, mapping = run.engine, recipe.mapping
    assert mapping is not None
    pairing = pairs.Pairing.of(labels, mapping.partners, recipe.seed)
    run.summary["n_pairs"] = pairing.n_pairs
    too_many = mapping.pairing == "auto" and not mapping.partners and pairing.n_pairs > engine.streamed_pairs
    if mapping.pairing == "closed" or too_many:
        return engine.run(pairs.closed_fold, latents, labels)

    def counted() -> Iterator[pairs.Fold]:
        for fold in engine.fold(latents, pairing, recipe.device):
            run.summary["pairs_streamed"] += int(fold.counts.sum())
            engine.progress("fold", run.summary["pairs_streamed"] / max(1, pairing.n_pairs))
            yield fold

    return engine.put(pairs.merge(counted(), len(labels), recipe.learning.sizes.latent))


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
    return prepare(Run(), Run().engine.put(kept), kept.labelled.labels, recipe), held


def _held_out_accuracy(split: tuple[Prepared, Rows], recipe: Recipe) -> float:
    return accuracy(learn(Run(), split[0], recipe), split[1])
