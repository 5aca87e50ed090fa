"""Both methods as a short list of stages, written once against an engine."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from classpull.config import DEPTHS
from classpull.core import pairs
from classpull.core.assembly import assemble
from classpull.core.latents import encode_rows, examples
from classpull.core.model import Model
from classpull.core.numerics import Weights
from classpull.core.plan import Plan
from classpull.core.preparation import Rows, choose_lens
from classpull.core.regressors import train_slice
from classpull.core.teaching import teach
from classpull.core.validation import held_out_accuracy, hold_out
from classpull.engines.base import Engine, Handle
from classpull.engines.checkpoints import FOLDER, Checkpoints, fingerprint
from classpull.io.location import Location
from classpull.planning import with_depth


def fit(engine: Engine, source: "Source", plan: Plan, folder: Location | None = None) -> tuple[Model, dict[str, Any]]:
    """Returns the model and a summary of the run. Unfinished work is kept below `folder`."""
    plan = replace(plan, device=engine.claim(plan.device, engine.num_workers))
    run = Run(engine)
    with run.stage("scaling"):
        rows = source.load(engine)
        run.keep_work(folder, rows, plan)
        lens = engine.run(choose_lens, rows, plan)
    with run.stage("teacher"):
        lesson = engine.run(teach, rows, lens, plan)
        lens = engine.run(getattr, lesson, "lens")
        run.summary["unlabelled_rows_used"] = engine.get(engine.run(getattr, lesson, "n_unlabelled"))
    if plan.search_width:
        with run.stage("depth"):
            plan = _best_depth(run, rows, plan, plan.search_width)
    with run.stage("autoencoder"):
        trained = engine.train(lesson, plan, run.checkpoints)
        encoded = engine.run(encode_rows, lesson, trained, plan)
        run.summary["devices"]["autoencoder"] = trained.device
        run.summary["loss_curves"]["autoencoder"] = trained.curve
        del lesson  # the largest thing that the run holds
    slices = []
    if plan.regressor_schedule:
        with run.stage("fold"):
            fold = _fold(run, encoded, source.labels, plan)
        with run.stage("regressors"):
            slices = _regressors(run, engine.run(examples, encoded, fold, plan), plan)
    with run.stage("decoder"):
        model = engine.get(engine.run(assemble, rows, lens, encoded, slices, plan))

    run.summary["scaling"] = engine.get(engine.run(getattr, lens, "kind"))
    run.summary["layers"] = [*plan.encoder_sizes, plan.latent_size, *plan.decoder_sizes]
    return model, run.summary | {"engine": engine.name, "seed": plan.seed}


@dataclass(frozen=True)
class Source:
    """A fit's rows, or a way for a worker to read them so that the driver never holds them."""

    labels: np.ndarray
    rows: Rows | Callable[[], Rows]
    file: Location | None = None

    def load(self, engine: Engine) -> Handle:
        if isinstance(self.rows, Rows):
            return engine.put(self.rows)
        if self.file:
            engine.check_visible(self.file)
        return engine.run(self.rows)


@dataclass
class Run:
    """A fit's bookkeeping."""

    engine: Engine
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

    def keep_work(self, folder: Location | None, rows: Handle, plan: Plan) -> None:
        if folder:
            layout = (self.engine.name, self.engine.num_workers)
            self.summary["checkpoint"] = self.engine.get(self.engine.run(fingerprint, rows, plan, layout))
            own = folder / FOLDER / self.summary["checkpoint"]
            marker = own / f"started-{secrets.token_hex(4)}"  # new, so that no node has a private copy
            marker.write("")
            self.engine.check_visible(marker)
            self.checkpoints = Checkpoints(own)


def _fold(run: Run, encoded: Handle, labels: np.ndarray, plan: Plan) -> Handle:
    engine = run.engine
    pairing = pairs.Pairing.of(labels, plan.partners, plan.seed)
    run.summary["n_pairs"] = pairing.n_pairs
    latents = engine.run(getattr, encoded, "latents")
    too_many = plan.pairing == "auto" and not plan.partners and pairing.n_pairs > engine.streamed_pairs
    if plan.pairing == "closed" or too_many:
        return engine.run(pairs.closed_fold, latents, labels)

    def counted() -> Iterator[pairs.Fold]:
        for fold in engine.fold(latents, pairing, plan.device):
            run.summary["pairs_streamed"] += int(fold.counts.sum())
            engine.progress("fold", run.summary["pairs_streamed"] / max(1, pairing.n_pairs))
            yield fold

    return engine.put(pairs.merge(counted(), len(labels), plan.latent_size))


def _regressors(run: Run, learned_from: Handle, plan: Plan) -> list[Weights]:
    size, features = plan.regressors_per_task or run.engine.slice_size(plan), range(plan.latent_size)
    parts = {f"regressors-{start}": features[start : start + size] for start in features[::size]}
    done = {name: saved for name in parts if (saved := run.checkpoints.load(name)) is not None}
    names = [name for name in parts if name not in done]
    run.summary["slices_resumed"] = len(done)
    for index, trained in run.engine.map(train_slice, [(learned_from, parts[name], plan) for name in names]):
        run.checkpoints.save(names[index], trained)
        done[names[index]] = trained
        run.engine.progress("regressors", len(done) / len(parts))
    run.summary["regressor_nodes"] = len(run.engine.nodes_used)
    slices = [done[name] for name in parts]
    curve = torch.stack([piece["curve"] for piece in slices]).sum(0) / plan.latent_size
    run.summary["loss_curves"]["regressors"] = curve.tolist()
    run.summary["devices"]["regressors"] = "cuda" if any(piece["on_cuda"] for piece in slices) else "cpu"
    return slices


def _best_depth(run: Run, rows: Handle, plan: Plan, width: int) -> Plan:
    """The second paper's Algorithm 1: the shallowest depth with the best validation accuracy."""
    plans = [replace(with_depth(plan, depth, width), search_width=None) for depth in DEPTHS]
    split = run.engine.run(hold_out, rows, plan)
    accuracies = dict(run.engine.map(held_out_accuracy, [(split, option) for option in plans]))
    run.summary["accuracy_by_depth"] = {str(depth): accuracies[i] for i, depth in enumerate(DEPTHS)}
    return plans[max(sorted(accuracies), key=accuracies.__getitem__)]
