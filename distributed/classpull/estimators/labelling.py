"""`suggest` and `audit`: a fit's features and teachers, asked about the labels."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from classpull import recipes
from classpull.advice.panel import Panel
from classpull.advice.suggestion import worth_labelling
from classpull.advice.suspicion import second_opinion
from classpull.data.gathering import gather
from classpull.data.labels import Labels, check_classes, number_labels
from classpull.data.rows import Rows
from classpull.embedding import embedded
from classpull.engines import execute
from classpull.engines.base import Engine
from classpull.errors import InputError
from classpull.estimators.base import Transformer
from classpull.estimators.centroid import CentroidTransformer
from classpull.estimators.classifier import CentroidClassifier
from classpull.estimators.inputs import flat, read_for_fit
from classpull.numerics.devices import pick_device, plain_torch
from classpull.planning import Shape, make_recipe
from classpull.progress import display


def suggest(X: Any, y: Any, count: int = 20, *, transformer: Any = None, groups: Any = None) -> np.ndarray:
    """The positions in X of the `count` unlabelled rows most worth labelling, the best first.

    `y` (n,) has None, NaN or "" for an unlabelled row, and may have nothing else, or be None. If fewer rows are
    unlabelled, all are returned. `transformer` gives settings such as `image_shape`, and is not fitted.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> len(set(y[suggest(X, None, 5)]))
    3
    """
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"count={count!r} should be a whole number of rows, from 1 up.")
    transformer, rows, labels = _read(X, y, transformer, groups)
    if labels.known.all():
        raise InputError(
            "Every row has a label, so there is none to suggest. Leave the label empty where it is unknown."
        )
    return _consult(partial(worth_labelling, count=min(int(count), int((~labels.known).sum()))), transformer, rows)


def audit(X: Any, y: Any, *, transformer: Any = None, groups: Any = None) -> pd.DataFrame:
    """For each row of X: its `label`, the class `suggested` by the other rows, and its `suspicion` from 0 to 1.

    Suspicion is one less the probability of the row's label, by teachers that saw neither the row nor any of its
    `groups` or copies. An unlabelled row has none. `transformer` gives settings, and is not fitted.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> y[7] = 2
    >>> int(audit(X, y).suspicion.idxmax())
    7
    """
    transformer, rows, labels = _read(X, y, transformer, groups)
    check_classes(labels, transformer.unlabeled_value)
    found = audit_table(labels, *_consult(opinions, transformer, rows))
    return found.set_axis(X.index) if isinstance(X, pd.DataFrame) else found


def opinions(rows: Rows, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likeliest class, and its suspicion."""
    known, labelled = rows.labels >= 0, rows.labelled
    suggested, suspicion = np.zeros(len(rows), int), np.full(len(rows), np.nan)
    held_out = second_opinion(labelled, panel).double().cpu().numpy()
    suggested[known], suspicion[known] = held_out.argmax(1), 1 - held_out[np.arange(len(labelled)), labelled.labels]
    if not known.all():
        answer = panel.ask(labelled, rows.n_classes)
        suggested[~known] = np.concatenate([answer(part).argmax(1).cpu().numpy() for part in rows.unlabelled.batches()])
    return suggested, suspicion


def audit_table(labels: Labels, suggested: np.ndarray, suspicion: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"label": labels.named(labels.codes), "suggested": labels.named(suggested), "suspicion": suspicion}
    )


def panel_for(recipe: recipes.Recipe, device: str) -> Panel:
    """With the default's teachers whatever the method, since the papers' have none."""
    return Panel(recipe.features, recipes.CENTROID.teaching.teachers, pick_device(device), recipe.seed)


def _read(X: Any, y: Any, transformer: Any, groups: Any) -> tuple[Any, Rows, Labels]:
    transformer = transformer.transformer if isinstance(transformer, CentroidClassifier) else transformer
    if not isinstance(transformer := CentroidTransformer() if transformer is None else clone(transformer), Transformer):
        raise InputError(f"transformer should be one of classpull's: {transformer!r}. Apply any earlier steps to X.")
    settings = transformer.settings()
    labels = None if y is None else number_labels(y, settings.unlabeled_value)
    X = read_for_fit(flat(transformer, X), labels and labels.codes, settings.column_roles, groups is not None)[0].X
    labels = labels or Labels(np.empty(0), np.full(X.shape[0], -1))
    if len(labels.codes) != X.shape[0]:
        raise InputError(f"y has {len(labels.codes)} labels, but X has {X.shape[0]} rows.")
    check_classes(labels, settings.unlabeled_value, least=0)
    with plain_torch():
        return transformer, gather(X, labels, None, groups), labels


def _consult[T](ask: Callable[[Rows, Panel], T], transformer: Any, rows: Rows) -> T:
    settings = transformer.settings()
    recipe = make_recipe(settings, Shape(min(len(rows), recipes.MANY_LABELS), 0, rows.width, max(2, rows.n_classes)))

    def work(engine: Engine) -> T:
        device, shared = engine.claim(settings.device), engine.put(rows)
        shared = embedded(engine, shared, recipe.photos, device) if recipe.photos else shared
        return engine.get(engine.run(lambda rows: ask(rows.inputs, panel_for(recipe, device)), shared, gpu=True))

    with display(settings.verbose) as progress, plain_torch():
        return execute(work, settings.ray, progress)
