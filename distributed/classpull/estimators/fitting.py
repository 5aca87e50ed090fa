"""A whole fit as an engine runs it: reading, planning, and the pipeline. It needs no scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from classpull import pipeline
from classpull.config import Settings
from classpull.data.rows import Rows
from classpull.data.survey import Survey
from classpull.engines.base import Engine
from classpull.io.location import Location
from classpull.model import Model
from classpull.pipeline import Source
from classpull.planning import Shape, make_recipe


@dataclass(frozen=True)
class Found:
    """What reading has shown, in a size that does not grow with the rows."""

    classes: np.ndarray
    account: dict[str, Any]
    survey: Survey | None = None  # with no rows, if workers have sorted the columns

    @property
    def shape(self) -> Shape:
        read = self.account
        rows = read["labelled_rows"], read["unlabelled_rows"]
        streamed = sum(rows) - sum(read["sample"].values()) if "sample" in read else 0
        return Shape(*rows, read["n_features"], len(self.classes), streamed)


Reader = Callable[[Engine], tuple[Source, Found]]


def given_source(rows: Rows, found: Found, engine: Engine) -> tuple[Source, Found]:
    return Source.of(engine, rows), found


def fit_on(read: Reader, settings: Settings, folder: Location | None, engine: Engine) -> tuple[Model, Found, dict]:
    """Also returns the run's summary."""
    run, device = pipeline.Run(engine), engine.claim(settings.device, engine.num_workers)
    with run.stage("reading"):
        source, found = read(engine)
    model = pipeline.fit(run, source, replace(make_recipe(settings, found.shape), device=device), folder)
    return model, found, run.summary
