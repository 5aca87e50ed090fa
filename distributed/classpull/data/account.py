"""The account of what was read, which every summary and report gives."""

from collections.abc import Mapping
from typing import Any

from classpull.data.labels import Labels
from classpull.data.names import abridged
from classpull.data.survey import Survey


def account(found: Survey, labels: Labels, more_unlabelled: int = 0) -> dict[str, Any]:
    layout = found.layout
    return {
        "labelled_rows": int(labels.known.sum()),
        "unlabelled_rows": int((~labels.known).sum()) + more_unlabelled,
        "classes": [str(name) for name in labels.classes],
        "class_counts": labels.counts,
        "n_features": found.n_features,
        "columns_used": layout and layout.used,
        "columns_categorical": list(layout.categories) if layout else [],
        "columns_carried": layout.carried if layout else {},
        "columns_dropped": layout.dropped if layout else [],
        "notes": [*found.notes, *labels.notes],
    }


def in_words(read: Mapping[str, Any], most: int = 12) -> list[tuple[str, str]]:
    """Headings and lines. A list of names stops after `most`, and `read` may lack any of an account's keys."""
    counts, unlabelled = read.get("class_counts") or {}, read.get("unlabelled_rows", 0)
    rows = f"{read.get('labelled_rows', 0):,} in {len(counts):,} classes, and {unlabelled:,} unlabelled"
    if (used := read.get("unlabelled_rows_used", unlabelled)) < unlabelled:
        rows += f", of which the fit used {used:,}"
    sample = read.get("sample") and (
        f"{read['sample']['labelled_rows']:,} labelled and {read['sample']['unlabelled_rows']:,} unlabelled rows chose "
        "the columns' roles and the features, taught, and set novelty. Every row trained the autoencoder."
    )
    classes = abridged((f"{name!r} ({count:,})" for name, count in counts.items()), most, str)
    carried = (f"{name!r} ({reason})" for name, reason in read.get("columns_carried", {}).items())
    lines = [
        ("Rows", rows if "labelled_rows" in read else ""),
        ("Sample", sample or ""),
        ("Classes", classes if "labelled_rows" in read else classes and f"in the model's fit: {classes}"),
        ("Used", abridged(read.get("columns_used") or [], most) or f"{read['n_features']:,} columns"),
        ("Category", abridged(read.get("columns_categorical", []), most)),
        ("Carried", abridged(carried, 5 * most, str)),
        ("Dropped", abridged(read.get("columns_dropped", []), most)),
        *(("Note", note) for note in read.get("notes", [])),
        *((key.capitalize(), read.get(key)) for key in ("suspects", "trust", "drift")),
    ]
    return [(heading, line) for heading, line in lines if line]
