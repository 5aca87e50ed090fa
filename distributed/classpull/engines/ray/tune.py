"""Ray Tune with Optuna and ASHA. A trial trains in its own process and starts no tasks, so none can hang."""

import contextlib
import io
import json
import tempfile
from collections.abc import Callable
from typing import Any

import optuna
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from classpull.engines.ray.resources import Room, can_grow
from classpull.engines.ray.tasks import watched

Record = dict[str, Any]
KEPT_SHARE = 4
"""One trial in this many goes on to the next rung."""
MOST_WANTED = 16
"""An autoscaler is asked for room for this many trials. With more at once, Optuna would learn little from each."""


def as_trainable(trials: Any) -> Callable:
    return tune.with_parameters(_trial, trials=trials)


def _trial_or_error(config: dict[str, Any], trials: Any) -> None:
    """Tune retries a trial that raises, which is right only for one whose process was lost."""
    try:
        _trial(config, trials)
    except Exception as error:
        tune.report(
            {"rung": 0, "score": 0.0, "budget": 0, "error": str(error).strip().partition("\n")[0] or repr(error)}
        )


def _trial(config: dict[str, Any], trials: Any) -> None:
    torch.set_num_threads(max(1, int(tune.get_context().get_trial_resources().required_resources.get("CPU", 1))))
    for result in trials.rungs(config):
        tune.report(result | {"budget": KEPT_SHARE ** (result["rung"] - 1)})


class _Searcher(OptunaSearch):
    """Suggests the defaults first. Optuna takes only scalar choices, so it sees each as JSON."""

    def __init__(self, space: dict[str, Any], study: Any, seed: int) -> None:
        self.choices = {name for name, domain in space.items() if isinstance(domain, list)}
        self.defaults_due = all(record["settings"] for record in study.records)
        self.defaults_id = ""
        distributions = {name: _distribution(domain) for name, domain in space.items()}
        seed += len(study.study.trials)  # or a resumed search would try the same settings again
        super().__init__(distributions, "score", "max", study_name=study.name, storage=study.storage, seed=seed)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        if self.defaults_due:
            self.defaults_due, self.defaults_id = False, trial_id
            return {}
        return {k: json.loads(v) if k in self.choices else v for k, v in (super().suggest(trial_id) or {}).items()}

    def on_trial_result(self, trial_id: str, result: dict) -> None:
        """Optuna learns from a trial's last score alone."""

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if trial_id != self.defaults_id:
            super().on_trial_complete(trial_id, result, error)


def _distribution(domain: Any) -> optuna.distributions.BaseDistribution:
    if isinstance(domain, list):
        return optuna.distributions.CategoricalDistribution([json.dumps(choice) for choice in domain])
    whole = isinstance(domain["low"], int)
    return (optuna.distributions.IntDistribution if whole else optuna.distributions.FloatDistribution)(**domain)


class _Scheduler(ASHAScheduler):
    """Never stops the defaults: every other trial is measured against them."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config else self.CONTINUE


class _Recorder(tune.Callback):
    def __init__(self, keep: Callable[[Record], None]) -> None:
        self.keep = keep

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        if "error" in (last := trial.last_result):
            return self._failed(trial, last["error"])
        found = {key: last[key] for key in ("rung", "score", "layers", "by_row")}
        self.keep({"settings": trial.config, "seconds": round(last["time_total_s"], 2)} | found)

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._failed(trial, str(trial.get_error()).strip().splitlines()[-1])

    def _failed(self, trial: Any, reason: str) -> None:
        self.keep({"settings": trial.config, "seconds": None, "rung": 0, "score": None, "error": reason})

    def __getstate__(self) -> dict:
        return {}  # Tune pickles its callbacks, and never needs this one back


def run_search(
    room: Room,
    trials: Any,
    space: dict[str, Any],
    study: Any,
    count: int | None,
    minutes: float | None,
    keep: Callable[[Record], None],
) -> None:
    """Run `count` more trials, or until `minutes` pass. `keep` hears of each as it ends."""
    function = tune.with_parameters(_trial_or_error, trials=trials)
    # Tune prints a banner even at verbose=0.
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        tuner = tune.Tuner(
            tune.with_resources(function, tune.PlacementGroupFactory([room.needs])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(space, study, trials.settings.random_state),
                scheduler=_Scheduler("budget", "score", "max", max_t=KEPT_SHARE**2, reduction_factor=KEPT_SHARE),
                num_samples=count or -1,
                time_budget_s=minutes and minutes * 60,
                max_concurrent_trials=max(room.slots, MOST_WANTED if can_grow() else 1),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Recorder(keep)],
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        )
        watched(tuner.fit, room.watch)
