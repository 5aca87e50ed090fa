"""One self-contained HTML page, with `metrics.json` beside it."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from classpull import figures
from classpull.data.account import in_words
from classpull.evaluation.classifiers import KERNEL_ROWS, NCA_ROWS, TUNING_CLASSES
from classpull.evaluation.clustering import METRICS
from classpull.evaluation.split import PLAIN_ROWS
from classpull.evaluation.verdict import AFTER, BEFORE
from classpull.io.location import Location
from classpull.numerics.sampling import even_sample

REPORT_FILES = ("report.html", "metrics.json")


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    picture: bytes | None = None
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    facts: Sequence[tuple[str, str]] = ()


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return "" if value is None else str(value)


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def write_page(folder: Location, title: str, headline: str, lead: str, sections: list[Section], metrics: dict) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("classpull.evaluation", "."), autoescape=True)
    environment.filters |= {"cell": cell, "base64": lambda png: base64.b64encode(png).decode()}
    page = environment.get_template("report.html").render(title=title, headline=headline, lead=lead, sections=sections)
    (folder / "metrics.json").write(json.dumps(metrics, indent=1))
    (folder / "report.html").write(page)


def write_evaluation(folder: Location, title: str, metrics: dict[str, Any], details: dict[str, Any]) -> None:
    classes, scores, auc = metrics["classes"], metrics["classifiers"], metrics["unknown_class_auc"]
    points = {side: figures.embed(rows) for side, rows in details["rows"].items()}
    sections = [
        Section("What was read", facts=in_words(metrics, most=200)),
        Section(
            "Before and after",
            "t-SNE of held-out rows from the first split, coloured by their true class. The map pulls every row "
            "toward some class, so tight clusters prove nothing: look for stray colours inside them.",
            figures.scatters(points, details["labels"], classes),
        ),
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
        Section(
            "Confusion matrix",
            "The linear SVM after the transform, over all splits.",
            figures.confusion(np.array(metrics["confusion"]), classes),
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
    sizes = metrics["rows"]
    lead = (
        f"{metrics['verdict']['text']} Measured on {metrics['protocol']}: {sizes['train']:,} training rows, "
        f"{sizes['test']:,} test rows, {sizes['columns']:,} columns and {len(classes):,} classes."
    )
    write_page(folder, title, f"Verdict: {metrics['verdict']['kind']}", lead, sections, metrics)
