"""From DATA to a folder with the best model, its settings, the trials and a plot."""

import time
from typing import Any

import pyarrow as pa
import yaml

from classpull import figures
from classpull.config import ABOUT_THE_RUN
from classpull.io.dataset import Request
from classpull.io.location import Location
from classpull.io.reading import read_dataset, read_unlabelled
from classpull.io.writing import write_table
from classpull.tuning.search import Search, tune
from classpull.tuning.trial import RUNGS
from classpull.workflows.fitting import MODEL_FILES, adopt_geometry, output_folder, publish, require_labels, surveyed
from classpull.workflows.settings import METHODS

SEARCH_FILES = (*MODEL_FILES, "best.yaml", "trials.csv", "score-by-depth.png")
RUNG_NAMES = {1: "stopped after a short run", 2: "stopped after one split", RUNGS: "finished"}


def tune_to_folder(
    estimator: Any, given: set[str], request: Request, out: str, overwrite: bool, **options: Any
) -> dict[str, Any]:
    """`options` are `tune`'s space and budget."""
    start = time.perf_counter()
    with output_folder(out, SEARCH_FILES, overwrite, request.data, *request.labels, request.unlabeled) as folder:
        data = read_dataset(request).training_part()
        require_labels(data, request)
        adopt_geometry(estimator, given, data)
        unlabelled = read_unlabelled(request, data)
        search = tune(
            surveyed(data),
            data.y,
            estimator,
            X_unlabeled=unlabelled,
            groups=data.groups,
            checkpoints=folder,
            verbose=True,
            **options,
        )
        summary = search.estimator.summary_
        summary |= {"trials": len(search.trials), "best": search.best}
        summary["seconds"]["total"] = round(time.perf_counter() - start, 3)
        _write_search(search, given, folder)
        return publish(search.estimator, data.image_shape, folder, overwrite)


def _write_search(search: Search, given: set[str], folder: Location) -> None:
    estimator, settings = search.estimator, search.estimator.settings()
    method = next(name for name, kind in METHODS.items() if isinstance(estimator, kind))
    best = settings.model_dump(mode="json", exclude=set(ABOUT_THE_RUN), exclude_defaults=True)
    best |= settings.model_dump(mode="json", include=(given | set(search.best)) - set(ABOUT_THE_RUN))
    (folder / "best.yaml").write(yaml.safe_dump({"method": method} | best, sort_keys=False, default_flow_style=None))

    names = sorted({name for trial in search.trials for name in trial["settings"]})
    rows = [
        {key: trial.get(key) for key in ("score", "rung", "layers", "seconds", "error")}
        | {name: str(trial["settings"].get(name, "default")) for name in names}
        for trial in search.trials
    ]
    write_table([pa.Table.from_pylist(rows or [{"score": None}])], folder / "trials.csv")

    series = {
        name: ([trial["layers"] for trial in trials], [trial["score"] for trial in trials])
        for rung, name in RUNG_NAMES.items()
        if (trials := [trial for trial in search.trials if trial["rung"] == rung])
    }
    (folder / "score-by-depth.png").write(figures.lines(series, "hidden layers", "held-out score", joined=False))
