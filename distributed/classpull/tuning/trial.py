"""One trial: ever more costly looks at a setting's held-out score, so that a poor one can stop early."""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from classpull import pipeline, validation
from classpull.config import Settings
from classpull.data.rows import Rows
from classpull.networks.mapper import Mapping
from classpull.networks.training import Learning
from classpull.numerics.sampling import sample
from classpull.planning import Shape, make_recipe
from classpull.recipes import CENTROID, Recipe

FIRST_LOOK = 0.15
"""The share of the training steps that the first rung takes."""
RUNGS = 3


@dataclass(frozen=True)
class Trials:
    """All that a search's trials share. Copies compare equal, so a worker's training sets outlive a trial."""

    rows: Rows = field(compare=False)
    settings: Settings = field(compare=False)
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def recipe(self, changes: dict[str, Any]) -> Recipe:
        return make_recipe(type(self.settings).checked(dict(self.settings) | changes), Shape.of(self.rows))

    def rungs(self, changes: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A short run on one split, then a full one, then a full one on a second split."""
        recipe = self.recipe(changes)

        def result(rung: int, by_row: np.ndarray) -> dict[str, Any]:
            kept = by_row[sample(len(by_row), 5000, 0)].round(4).tolist()
            layers = len(recipe.learning.sizes.layers)
            return {"rung": rung, "score": float(by_row.mean()), "layers": layers, "by_row": kept}

        short = replace(recipe, learning=_short(recipe.learning), mapping=recipe.mapping and _short(recipe.mapping))
        yield result(1, _scores(self, 0, short))
        yield result(2, first := _scores(self, 0, recipe))
        yield result(3, np.concatenate([first, _scores(self, 1, recipe)]))


@lru_cache(maxsize=32)
def _scores(trials: Trials, split: int, recipe: Recipe) -> np.ndarray:
    """They are kept, because a search of a small space often proposes the same settings again."""
    # What comes before the autoencoder is the same for every trial with these features and this teaching.
    prepared, held = _prepared(trials, split, replace(recipe, learning=CENTROID.learning, mapping=None))
    run = pipeline.Run()
    model = pipeline.learn(run, prepared, replace(recipe, advises=False))
    return validation.scores(model, run.engine.get(prepared.source.rows), held)


def _short[T: (Learning, Mapping)](part: T) -> T:
    return replace(part, schedule=replace(part.schedule, steps=math.ceil(part.schedule.steps * FIRST_LOOK)))


@lru_cache(maxsize=4)
def _prepared(trials: Trials, split: int, recipe: Recipe) -> tuple[pipeline.Prepared, Rows]:
    return pipeline.prepare_split(trials.rows, recipe, split)
