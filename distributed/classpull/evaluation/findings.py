"""What an evaluation finds besides its scores: each row's opinion, the telling columns, and what to do next."""

from typing import Any

import numpy as np
import pandas as pd

from classpull.advice.importance import column_importance
from classpull.data.labels import Labels
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.estimators.labelling import opinions, panel_for
from classpull.evaluation.split import Data, Outcome
from classpull.evaluation.verdict import AFTER
from classpull.features.signal import Signal, Spectrum
from classpull.numerics.devices import CPU
from classpull.recipes import Recipe

AUDITED_ROWS = 10_000
SUSPECT = 0.8
SHOWN_COLUMNS = 8


def suspicions(data: Data, recipe: Recipe, device: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of some or all labelled rows, the classes that the others suggest for them, and their suspicion."""
    rows = data.inputs().labelled.even_sample(AUDITED_ROWS, 0)
    return rows.numbers, *opinions(rows, panel_for(recipe, device))


def by_row(labels: Labels, outcomes: list[Outcome], audited: tuple[np.ndarray, ...]) -> pd.DataFrame:
    """Each row's label, its prediction in the first split that tested it, and what the audit made of it."""
    predicted, suggested, suspicion = *np.full((2, len(labels.codes)), -1), np.full(len(labels.codes), np.nan)
    for outcome in reversed(outcomes):
        predicted[outcome.test] = outcome.predictions[AFTER]
    suggested[audited[0]], suspicion[audited[0]] = audited[1:]
    found = {"label": labels.codes, "prediction": predicted, "suggested": suggested}
    return pd.DataFrame({name: labels.named(codes) for name, codes in found.items()} | {"suspicion": suspicion})


def suspects(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows.suspicion > SUSPECT) & (rows.label != rows.suggested)].sort_values("suspicion", ascending=False)


def telling_columns(data: Data) -> np.ndarray:
    """(classes, d), for the first classes: how much of each a column explains, or 0 where luck could."""
    if data.preprocessing:  # a pipeline's steps have seen every label here, so no row is held out
        return np.zeros((0, data.X.shape[1]))
    rows, features = Rows.of(data.X, data.codes, data.groups).labelled, None
    stats = ColumnStats.of(rows.even_sample(5000, 0), CPU)
    if data.channels:
        signal = Signal("", Spectrum, 1, 1, (rows.width // data.channels, data.channels) if data.channels > 1 else None)
        features = signal.fit(stats, rows.sample(100, 0).tensor(CPU))
    return column_importance(rows, stats, features, 0).by_class.numpy()


def named_columns(by_class: np.ndarray, classes: list[str], names: list[str]) -> dict[str, list[str]]:
    best = np.argsort(-by_class, axis=1, kind="stable")[:, :SHOWN_COLUMNS]
    return {name: [names[i] for i in best[k] if by_class[k, i]] for k, name in enumerate(classes[: len(by_class)])}


def learning_curve(outcomes: list[Outcome]) -> list[dict[str, Any]]:
    """The mean over the splits that have every point."""
    most = max(len(outcome.curve) for outcome in outcomes)
    means = np.mean([outcome.curve for outcome in outcomes if len(outcome.curve) == most], 0)
    return [{"labels": round(labels), "accuracy": accuracy} for labels, accuracy in means.tolist()]


def next_steps(metrics: dict[str, Any]) -> list[str]:
    verdict, curve = metrics["verdict"]["kind"], metrics["learning_curve"]
    scores = {name: found["accuracy"] for name, found in metrics["classifiers"].items() if not name.endswith(", after")}
    best = max(scores, key=scores.__getitem__).removesuffix(", before")
    steps = [
        "Fit a model with the command fit. Use predict's column of trust to see which rows need a person."
        if verdict == "gain"
        else f"The transform shows no clear gain. For predictions alone, use a plain classifier: {best} did best."
    ]
    if count := metrics["suspect_rows"]:
        steps.append(f"Recheck the {count:,} label{'s' * (count > 1)} that the other rows argue against.")
    if len(curve) < 2:
        return [*steps, "Label more rows: there are too few to draw a learning curve. The command suggest picks them."]
    before, now = curve[-2:]
    gain = 100 * (now["accuracy"] - before["accuracy"])
    change = f"From {before['labels']:,} to {now['labels']:,} labels, accuracy moved by {gain:+.1f} points"
    if gain / np.log2(now["labels"] / before["labels"]) >= 1:
        return [*steps, f"{change}, so more labels would probably help. The command suggest picks the best rows."]
    return [*steps, f"{change}, so more labels would probably add little."]
