"""An evaluation's report: the verdict, what to do next and why, and then the details, folded away."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from classpull import figures
from classpull.data.account import in_words
from classpull.data.names import abridged
from classpull.evaluation.classifiers import KERNEL_ROWS, NCA_ROWS, TUNING_CLASSES
from classpull.evaluation.clustering import METRICS
from classpull.evaluation.findings import AUDITED_ROWS, suspects
from classpull.evaluation.report import REPORT_FILES, Section, percent, write_page
from classpull.evaluation.split import PLAIN_ROWS
from classpull.evaluation.verdict import AFTER, BEFORE
from classpull.io.location import Location
from classpull.io.worklists import as_columns, worklist
from classpull.io.writing import write_table
from classpull.numerics.sampling import even_sample

EVALUATION_FILES = (*REPORT_FILES, "predictions.csv")
SHOWN_SUSPECTS, SHOWN_IDS, MAPPED_SIDE = 10, 2, 128


def write_evaluation(
    folder: Location, title: str, metrics: dict[str, Any], rows: pd.DataFrame, details: dict[str, Any]
) -> None:
    write_table([worklist(details["places"], as_columns(rows), details["ids"])], folder / "predictions.csv")
    curve = [[point[key] for point in metrics["learning_curve"]] for key in ("labels", "accuracy")]
    sections = [
        Section("What to do next", steps=metrics["next_steps"]),
        Section(
            "Would more labels help?",
            "Held-out accuracy with fewer of your labels. A curve that still rises at its end says yes.",
            figures.lines(
                {"": (curve[0], [100 * share for share in curve[1]])}, "labels", "accuracy %", log=True, height=2.6
            ),
        ),
        _suspects(rows, details),
        _columns(metrics, details),
        Section("What was read", facts=in_words(metrics, most=200)),
        *(replace(section, folded=True) for section in _details(metrics, details)),
    ]
    sizes = metrics["rows"]
    lead = (
        f"{metrics['verdict']['text']} Measured on {metrics['protocol']}: {sizes['train']:,} training rows, "
        f"{sizes['test']:,} test rows, {sizes['columns']:,} columns and {len(metrics['classes']):,} classes."
    )
    write_page(folder, title, f"Verdict: {metrics['verdict']['kind']}", lead, sections, metrics)


def _suspects(rows: pd.DataFrame, details: dict[str, Any]) -> Section:
    text = "predictions.csv has every row's held-out prediction and suspicion."
    text += f" Only {AUDITED_ROWS:,} rows were checked here; the command audit checks all." * bool(
        rows.suspicion.count() < rows.label.count()
    )
    if not len(worst := suspects(rows).head(SHOWN_SUSPECTS)):
        return Section("Labels to recheck", f"None stands out. {text}")
    ids = {
        name: details["ids"][name].take(worst.index.to_numpy()).to_pylist()
        for name in details["ids"].column_names[:SHOWN_IDS]
    }
    numbers, texts = (
        (details["places"][worst.index] + 1).tolist(),
        (worst[name].map(str) for name in ("label", "suggested")),
    )
    return Section(
        "Labels to recheck",
        f"The other rows argue most against these. Rows count from 1. {text}",
        header=["row", *ids, "label", "suggested", "suspicion"],
        rows=list(zip(numbers, *ids.values(), *texts, worst.suspicion.tolist(), strict=True)),
    )


def _columns(metrics: dict[str, Any], details: dict[str, Any]) -> Section:
    title, telling, shape = "What tells the classes apart", details["telling"], details["image_shape"]
    if not len(telling):
        return Section(title, "A pipeline's earlier steps make these columns, so they are not judged.")
    if not telling.any():
        return Section(title, "No one column does better on held-out rows than luck would.")
    text = "How much of each class a column explains on held-out rows, before the transform."
    text += f" These are the first {len(telling)} classes." * (len(telling) < len(metrics["classes"]))
    if shape and max(shape[:2]) > MAPPED_SIDE:
        return Section(title, "Single pixels say little about images this large.")
    if shape:
        pictures = [figures.heat_map(found.reshape(*shape[:2], -1).max(2), found.max() or 1) for found in telling]
        return Section(title, f"{text} Darker is more.", gallery=list(zip(metrics["classes"], pictures, strict=False)))
    facts = [(name, abridged(found, show=str) or "none") for name, found in metrics["telling_columns"].items()]
    if not details["channels"]:
        return Section(title, f"{text} The most telling come first.", facts=facts)
    pictures = [
        figures.profile(found.reshape(-1, details["channels"]), details["names"], telling.max()) for found in telling
    ]
    return Section(title, text, gallery=list(zip(metrics["classes"], pictures, strict=False)), facts=facts)


def _confusion(counts: np.ndarray, classes: list[str]) -> Section:
    title, text = "Confusion matrix", "The linear SVM after the transform, over all splits. A row is a true class."
    if len(classes) > figures.NAMED_CLASSES:
        return Section(title, text, figures.heat_map(counts / counts.sum(1, keepdims=True).clip(min=1), 1, 5))
    rows = [[name, *found] for name, found in zip(classes, counts.tolist(), strict=True)]
    return Section(title, text, header=["", *classes], rows=rows)


def _details(metrics: dict[str, Any], details: dict[str, Any]) -> list[Section]:
    classes, scores, auc = metrics["classes"], metrics["classifiers"], metrics["unknown_class_auc"]
    points = {side: figures.embed(rows) for side, rows in details["rows"].items()}
    sections = [
        Section(
            "Classifiers",
            f"“After” trains on plain plus mapped rows and predicts on mapped rows. The others never see the "
            f"transform, which took {metrics['transform_seconds']:.1f} s to fit. On large data the "
            f"transform sees every row, but plain classifiers at most {PLAIN_ROWS:,}, the RBF SVM {KERNEL_ROWS:,} "
            f"and NCA {NCA_ROWS:,}. The RBF SVM's settings are chosen on at most {TUNING_CLASSES} classes.",
            header=["classifier", "accuracy %", "95% interval", "balanced accuracy %", "seconds"],
            rows=[
                [
                    name,
                    percent(s["accuracy"]),
                    " to ".join(map(percent, s["interval"])),
                    percent(s["balanced_accuracy"]),
                    f"{s['seconds']:.2f}",
                ]
                for name, s in sorted(scores.items(), key=lambda item: -item[1]["accuracy"])
            ],
        ),
        Section(
            "Class by class",
            "The share of each class's held-out rows that the linear SVM gets right.",
            header=["class", "before %", "after %"],
            rows=[
                [name, *(percent(scores[side]["recall_by_class"][i]) for side in (BEFORE, AFTER))]
                for i, name in enumerate(classes)
            ],
        ),
        Section(
            "K-means",
            "On held-out rows. H, C, V, ARI and AMI compare the clusters with the true classes. Inertia and "
            "silhouette do not, and any map onto a few points does well on them.",
            header=["start", "rows", *METRICS],
            rows=[
                [start, side, *found.values()]
                for start, sides in metrics["clustering"].items()
                for side, found in sides.items()
            ],
        ),
        _confusion(np.array(metrics["confusion"]), classes),
        Section(
            "Before and after",
            "t-SNE of held-out rows from the first split, coloured by their true class. The map pulls every row "
            "toward some class, so tight clusters prove nothing: look for stray colours inside them.",
            figures.scatters(points, details["labels"], len(classes)),
            legend=figures.legend(classes),
        ),
        Section(
            "Novelty",
            "The map makes an unknown class look like a known one, so distrust rows that score well above these."
            + (
                f" With one class hidden from the fit, novelty picked out its rows with a mean AUC of {auc:.2f}."
                if auc
                else ""
            ),
            figures.novelty(details["novelty"], details["right"]),
        ),
        Section("Training", picture=figures.loss_curves(details["loss_curves"])),
    ]
    if details["images"]:
        shown = even_sample(details["labels"], 10, 0)
        shown = shown[np.argsort(details["labels"][shown])]
        strips = {side: rows[shown] for side, rows in details["rows"].items()}
        sections.append(
            Section(
                "Sample images", "Held-out images, and what they map to.", figures.images(strips, details["images"])
            )
        )
    return sections
