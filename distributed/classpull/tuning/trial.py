"""One trial: ever more costly looks at a setting's held-out score, so that a poor one can stop early."""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from classpull.config import Settings
from classpull.core.numerics import sample
from classpull.core.plan import Plan
from classpull.core.preparation import Rows
from classpull.core.validation import Split, held_out_scores, hold_out
from classpull.planning import Shape, make_plan

FIRST_LOOK = 0.15
"""The share of the training steps that the first rung takes."""
RUNGS = 3


@dataclass(frozen=True)
class Trials:
    """All that a search's trials share. Copies compare equal, so a worker's lessons outlive a trial."""

    rows: Rows = field(compare=False)
    settings: Settings = field(compare=False)
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def plan(self, changes: dict[str, Any]) -> Plan:
        rows, settings = self.rows, type(self.settings).checked(dict(self.settings) | changes)
        return make_plan(
            settings, Shape(len(rows.labels), len(rows.unlabelled), rows.labelled.shape[1], rows.n_classes)
        )

    def rungs(self, changes: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A short run on one fold, then a full one, then a full one on a second fold."""
        plan = self.plan(changes)
        layers = len(plan.encoder_sizes) + 1 + len(plan.decoder_sizes)

        def result(rung: int, by_row: np.ndarray) -> dict[str, Any]:
            kept = by_row[sample(len(by_row), 5000, 0)].round(4).tolist()
            return {"rung": rung, "score": float(by_row.mean()), "layers": layers, "by_row": kept}

        short = replace(plan.schedule, steps=math.ceil(plan.schedule.steps * FIRST_LOOK))
        yield result(1, self._scores(0, replace(plan, schedule=short)))
        yield result(2, first := self._scores(0, plan))
        yield result(3, np.concatenate([first, self._scores(1, plan)]))

    def _scores(self, fold: int, plan: Plan) -> np.ndarray:
        split = _split(self, fold, plan.scaling, bool(plan.label_weight))
        if plan.noise is not None:
            split = replace(split, lesson=replace(split.lesson, noise=plan.noise))
        return held_out_scores(split, plan)


@lru_cache(maxsize=4)
def _split(trials: Trials, fold: int, scaling: str, taught: bool) -> Split:
    plan = replace(trials.plan({}), scaling=scaling, label_weight=float(taught), noise=None)
    return hold_out(trials.rows, replace(plan, noise=0.0) if plan.paper else plan, fold)
