"""`suggest` beside random labels, and `audit` beside cleanlab, which needs `pip install cleanlab`.

`quality.py tables` and `field.py` measure the prediction sets.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, cross_val_predict, train_test_split

import field
from classpull import CentroidTransformer, audit, suggest
from classpull.estimators.inputs import read_for_fit
from classpull.evaluation.second_paper import read_tables, table_split
from classpull.evaluation.split import classifier_scale
from common import image_data, main, seeds, show, timed

ROUNDS = 5
FIELD = ("spectra", "series", "tables")


def field_sets(options):
    for kind in FIELD:
        for path in sorted((options.data / "field" / kind).iterdir()):
            yield kind, *field.KINDS[kind][0](path)


def asked_for(X, y, settings, seed, a_class):
    """Accuracy on 30% of the rows, with labels from among the others: suggested, random, and twice as many random."""
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    transformer, count, known = CentroidTransformer(**settings, random_state=seed), a_class * (y.max() + 1), []

    def labels(known):
        return np.where(np.isin(np.arange(len(y)), known), y, np.nan)

    def accuracy(known):
        fitted = transformer.fit(X, labels(known))
        return 100 * (fitted.classes_[fitted.class_probabilities(X_test).argmax(1)] == y_test).mean()

    for part in np.array_split(np.arange(count), ROUNDS):
        known += suggest(X, labels(known), len(part), transformer=transformer).tolist()
    random = np.random.default_rng(seed).permutation(len(y))
    return {"suggested": accuracy(known), "random": accuracy(random[:count]), "twice": accuracy(random[: 2 * count])}


def suggestions(options):
    tables = read_tables(options.data)
    sets = {"digits": load_digits(return_X_y=True)} | {name: tables[name] for name in ("segment", "vehicle", "isolet")}
    sets |= {name: (data.X[:5000], data.y[:5000]) for name in ("usps", "mnist") if (data := image_data(options, name))}
    records = [{"set": name} | asked_for(*sets[name], {}, seed, 10) for name in sets for seed in seeds(options, 3)]
    print(show(records, "set").mean().round(1).to_dict())


def field_suggestions(options):
    """With as many labels a class as the field suite has, where twice that leaves some rows without."""
    records = [
        {"kind": kind} | asked_for(X, y, settings, seed, labels)
        for kind, X, y, settings in field_sets(options)
        for seed in seeds(options, 1)
        if 2 * (labels := field.KINDS[kind][1]) * (y.max() + 1) < 0.7 * len(y)
    ]
    print(len(records), "draws", show(records, "kind").mean().round(1).to_dict())


def cleanlab(X, y, settings):
    from cleanlab.rank import get_label_quality_scores

    rows = read_for_fit(X)[0].X
    model, folds = LogisticRegression(max_iter=500), KFold(5, shuffle=True, random_state=0)
    found = cross_val_predict(model, classifier_scale(rows, False)(rows), y, cv=folds, method="predict_proba")
    return -get_label_quality_scores(y, found)


def ours(X, y, settings):
    return audit(X, y, transformer=CentroidTransformer(**settings)).suspicion


def found_flips(X, y, settings, seed):
    """Average precision on the training rows of a split, of which a tenth have moved to another class at random."""
    X, _, y, _ = table_split((X, y), seed)
    rng, count = np.random.default_rng(seed), y.max() + 1
    flipped = rng.permutation(len(y)) < round(len(y) / 10)
    y, record = np.where(flipped, (y + rng.integers(1, count, len(y))) % count, y), {}
    for name, find in {"classpull": ours, "cleanlab": cleanlab}.items():
        scores, record[f"{name}'s seconds"] = timed(find, X, y, settings)
        record[name] = average_precision_score(flipped, scores)
    return record


def audits(options):
    tables = read_tables(options.data)
    records = [{"table": name} | found_flips(*tables[name], {}, seed) for name in tables for seed in seeds(options, 5)]
    print(show(records, "table").mean().round(3).to_dict())


def field_audits(options):
    sets = list(field_sets(options))
    show([{"kind": kind} | found_flips(*found, seed) for kind, *found in sets for seed in seeds(options, 1)], "kind")


def million(options):
    X, y = make_classification(1_000_600, 50, n_informative=20, n_classes=5, random_state=options.seed)
    y = pd.Series(y).where(np.arange(len(y)) < 600)
    print(f"100 of a million rows, beside 600 labels: {timed(suggest, X, y, 100)[1]:.1f} s")


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (suggestions, field_suggestions, audits, field_audits, million)})
