"""`tune`: search, pick a winner that has really earned it, and refit on all rows."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from classpull.config import DEPTHS, RayConfig
from classpull.data.rows import Rows
from classpull.embedding import embedded
from classpull.engines import execute, is_private
from classpull.engines.checkpoints import FOLDER, fingerprint, forget
from classpull.errors import InputError
from classpull.estimators.base import Prepared
from classpull.estimators.centroid import CentroidTransformer
from classpull.io.location import Location
from classpull.planning import Shape
from classpull.progress import display
from classpull.tuning.space import Space, checked_space, default_space
from classpull.tuning.study import Record, quiet_study
from classpull.tuning.trial import RUNGS, Trials
from classpull.validation import hold_out

TRIALS = 30


@dataclass(frozen=True)
class Search:
    estimator: Any
    """The winner, fitted on all rows."""
    best: dict[str, Any]
    """What the winner changes. Empty if nothing clearly beat the defaults."""
    trials: list[Record]
    """Each trial's `settings`, last `rung` (1 to 3; 0 if it failed) and `score` there. The defaults come first."""


def tune(
    X: Any,
    y: Any,
    estimator: Any = None,
    *,
    space: Mapping[str, Any] | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    X_unlabeled: Any = None,
    groups: Any = None,
    ray: RayConfig | str | None = None,
    checkpoints: str | os.PathLike[str] | Location | None = None,
    verbose: bool = False,
) -> Search:
    """Search the settings of `estimator` (default: `CentroidTransformer`) with Ray Tune, Optuna and ASHA.

    `space` maps a setting to a list of choices or to {"low", "high", "log"}. The search ends after `trials`
    (30 if neither is given) or `minutes`. With `checkpoints`, the same call resumes an interrupted search.
    """
    if (trials is not None and trials < 1) or (minutes is not None and minutes <= 0):
        raise InputError(f"The budget should be positive, but trials={trials} and minutes={minutes}.")
    estimator, prepared, shared = _prepared(X, y, estimator, groups, X_unlabeled)
    shape = Shape.of(shared.rows)
    space = default_space(estimator.settings(), shape) if space is None else checked_space(space, shared.settings)
    if shared.settings != estimator.settings():  # the depth is "auto"
        space = {"depth": list(DEPTHS)} | space
    ray = ray or shared.settings.ray or RayConfig()
    log, folder = None, None if checkpoints is None else Location.of(checkpoints)
    if folder:
        name = f"search-{fingerprint(shared.rows, shared.recipe({}), space)}"
        log = folder / FOLDER / name / "study.json"
    count = trials or (None if minutes else TRIALS)

    with display(verbose) as progress:
        records, rows = execute(lambda engine: _search(engine, shared, space, count, minutes, log), ray, progress)
    best = winner(records)
    # A private Ray has this machine's cores only, and starting another would take longer than the fit.
    estimator.set_params(**best, ray=None if is_private(ray) else ray, checkpoints=checkpoints, verbose=verbose)
    estimator.fit_prepared(prepared, rows or shared.rows)
    estimator.clear_checkpoints()
    estimator.set_params(checkpoints=None)
    if folder:
        forget(folder, name)
    return Search(estimator, best, [{k: v for k, v in record.items() if k != "by_row"} for record in records])


def trainable(X: Any, y: Any, estimator: Any = None, *, groups: Any = None, X_unlabeled: Any = None) -> Callable:
    """A function for your own `ray.tune.Tuner`. Its config holds settings of `estimator`.

    It reports `score`, which is to be maximised, at each `rung` from 1 to 3.
    """
    from classpull.engines.ray.tune import as_trainable

    shared = _prepared(X, y, estimator, groups, X_unlabeled)[2]
    return as_trainable(execute(lambda engine: _embedded(engine, shared, engine.claim(shared.settings.device)), None))


def winner(records: list[Record]) -> dict[str, Any]:
    """The best finished trial, if it beats the defaults by more than two standard errors on the same rows."""
    finished = [record for record in records if record["rung"] == RUNGS]
    if not finished or finished[0]["settings"]:  # time ran out before the defaults had their score
        return {}
    best = max(finished, key=lambda record: record["score"])
    gains = np.subtract(best["by_row"], finished[0]["by_row"])
    return best["settings"] if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) else {}


def _prepared(X: Any, y: Any, estimator: Any, groups: Any, X_unlabeled: Any) -> tuple[Any, Prepared, Trials]:
    estimator = CentroidTransformer() if estimator is None else clone(estimator)
    if y is None:
        raise InputError("Trials are scored on held-out labelled rows, and there are no labels.")
    rows = (prepared := estimator.prepare(X, y, X_unlabeled, groups)).rows()
    recipe = Trials(rows, estimator.settings()).recipe({})
    hold_out(rows, recipe.seed, split=1)  # refuses too few rows before Ray starts
    settings = estimator.set_params(random_state=recipe.seed).settings()
    # The trials are the search of the depth. They are measured against the paper's choice.
    return (
        estimator,
        prepared,
        Trials(rows, settings.model_copy(update={"depth": 3}) if recipe.other_sizes else settings),
    )


def _embedded(engine: Any, shared: Trials, device: str) -> Trials:
    if not (photos := shared.recipe({}).photos):
        return shared
    return replace(shared, rows=engine.get(embedded(engine, engine.put(shared.rows), photos, device)))


def _search(
    engine: Any, shared: Trials, space: Space, count: int | None, minutes: float | None, log: Location | None
) -> tuple[list[Record], Rows | None]:
    """Also returns the rows if they have gained embeddings, so that the last fit can use those too."""
    settings = shared.settings.model_copy(update={"device": engine.claim(shared.settings.device), "checkpoints": None})
    shared = _embedded(engine, shared, settings.device)
    with quiet_study(log) as study:

        def keep(record: Record | None = None) -> None:
            if record:
                study.add(record)
            engine.progress("trials", len(study.records) / (count or len(study.records) + 1))

        keep()
        if count is None or len(study.records) < count:
            left = None if count is None else count - len(study.records)
            engine.search(replace(shared, settings=settings), space, study, left, minutes, keep)
        engine.progress("trials", 1)
        return sorted(study.records, key=lambda record: bool(record["settings"])), shared.rows.embedder and shared.rows
