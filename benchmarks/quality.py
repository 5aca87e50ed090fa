"""Held-out quality under default settings, beside the peers on the same splits. PEERS=0 skips the tables' peers."""

import os
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score, v_measure_score
from sklearn.model_selection import train_test_split
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import SVC

from classpull import CentroidTransformer, figures, recipes
from classpull.evaluation.classifiers import PEERS
from classpull.evaluation.second_paper import read_tables
from classpull.evaluation.split import classifier_scale
from classpull.features import image
from classpull.model import Model
from common import SIDES, Draw, coverage, image_data, image_draw, main, score, seeds, show, table_draw, timed

TABLE_PEERS = {name: PEERS[name] for name in ("logistic regression", "LDA", "tuned RBF SVM")}
TABLE_PEERS["random forest"] = lambda X, y: RandomForestClassifier(n_jobs=-1, random_state=0).fit(X, y)


def ours(draw, seed, unlabelled=None, bypass=False, **settings):
    fitted, seconds = timed(CentroidTransformer(random_state=seed, **settings).fit, draw.X, draw.y, unlabelled)
    probabilities = fitted.class_probabilities(draw.X_test)
    overconfidence = probabilities.max(1).mean() - (probabilities.argmax(1) == draw.y_test).mean()
    transform = (lambda rows: fitted.model_.apply(Model.decode, fitted.encode(rows))) if bypass else fitted.transform
    found = score(transform, draw) | coverage(fitted, draw.X_test, draw.y_test)
    return found | {"overconfidence": 100 * overconfidence, "seconds": seconds}


def peer(fit, draw, unlabelled=None, axes=None):
    """A plain classifier's accuracy, and the V of its predictions. Unlabelled rows get the label -1."""
    scale = classifier_scale(draw.X, draw.pixels)
    X, X_test, y = scale(draw.X), scale(draw.X_test), draw.y
    if unlabelled is not None:
        X, y = np.concatenate([X, scale(unlabelled)]), np.concatenate([y, np.full(len(unlabelled), -1)])
    if axes:
        pca = PCA(axes, random_state=0).fit(X)
        X, X_test = pca.transform(X), pca.transform(X_test)
    fitted, seconds = timed(fit, X, y)
    found = fitted.predict(X_test)
    return {
        "accuracy": 100 * (found == draw.y_test).mean(),
        "V": v_measure_score(draw.y_test, found),
        "seconds": seconds,
    }


def spreading(X, y):
    return LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=100).fit(X, y)


def self_trained(X, y):
    return SelfTrainingClassifier(SVC(C=10, probability=True, random_state=0)).fit(X, y)


def tables(options):
    records = []
    for name, table in read_tables(options.data).items():
        for seed in seeds(options, 5):
            draw = table_draw(table, seed)
            peers = TABLE_PEERS if os.environ.get("PEERS") != "0" else {}
            found = {"classpull": ours(draw, seed)} | {method: peer(fit, draw) for method, fit in peers.items()}
            records += [{"table": name, "method": method} | scores for method, scores in found.items()]
    show(records, "table", "method")
    show(records, "method")


def images(options):
    for name, side in SIDES.items():
        data, records = image_data(options, name), []
        for seed in seeds(options, 1 if name == "mstar" else 3):  # all of its rows are labelled
            draw = image_draw(data, name, seed)
            found = {"labelled only": ours(draw, seed), "tuned RBF SVM": peer(PEERS["tuned RBF SVM"], draw)}
            found |= {} if name == "mstar" else {"image_shape": ours(draw, seed, image_shape=(side, side))}
            records += [{name: method} | scores for method, scores in found.items()]
        show(records, name)


def unlabelled_images(options):
    for name in ("mnist", "fashion-mnist", "usps"):
        data, records = image_data(options, name), []
        for seed in seeds(options, 1):
            draw = image_draw(data, name, seed)
            found = {
                "both": ours(draw, seed, draw.unlabelled, image_shape=(SIDES[name],) * 2),
                "PCA, LabelSpreading": peer(spreading, draw, draw.unlabelled, axes=50),
            }
            records += [{name: method} | scores for method, scores in found.items()]
        show(records, name)


def unlabelled(options):
    """80 labels and the other training rows unlabelled; then unlabelled rows that cannot help."""
    found_tables, records = read_tables(options.data), []
    for name in ("segment", "vehicle", "isolet"):
        for seed in seeds(options, 5):
            X, X_test, y, y_test = train_test_split(
                *found_tables[name], test_size=0.3, stratify=found_tables[name][1], random_state=seed
            )
            X, rest, y, hidden = train_test_split(X, y, train_size=80, stratify=y, random_state=seed)
            draw, rng, half = Draw(X, X_test, y, y_test), np.random.default_rng(seed), (y.max() + 1) // 2
            known = Draw(X[y < half], X_test[y_test < half], y[y < half], y_test[y_test < half])
            found = {
                "labelled only": ours(draw, seed),
                "with unlabelled": ours(draw, seed, rest),
                "LabelSpreading": peer(spreading, draw, rest),
                "self-trained SVM": peer(self_trained, draw, rest),
                "other class shares": ours(draw, seed, rest[(hidden < half) | (rng.random(len(rest)) < 0.1)]),
                "no structure": ours(draw, seed, rng.permuted(rest, axis=0)),
                "half the classes, labelled only": ours(known, seed),
                "half the classes, with unknown ones": ours(known, seed, rest),
            }
            records += [{"table": name, "method": method} | scores for method, scores in found.items()]
    show(records, "table", "method")
    show(records, "method")


def novelty(options):
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, train_size=600, stratify=y, random_state=options.seed)
    fits = (CentroidTransformer().fit(X[y != hidden], y[y != hidden]) for hidden in range(10))
    aucs = [roc_auc_score(y_test == hidden, fitted.novelty(X_test)) for hidden, fitted in enumerate(fits)]
    print(f"AUC with each digit hidden in turn: mean {np.mean(aucs):.3f}, least {min(aucs):.3f}")


def curve(options):
    """MNIST's accuracy against the labels a class."""
    data, counts, records = image_data(options, "mnist"), (5, 10, 30, 60, 300), []
    for count in counts:
        for seed in seeds(options, 1):
            draw = image_draw(data, "mnist", seed, count)
            found = {
                "classpull, image_shape and unlabelled rows": ours(draw, seed, draw.unlabelled, image_shape=(28, 28)),
                "classpull, image_shape": ours(draw, seed, image_shape=(28, 28)),
                "classpull": ours(draw, seed),
                "PCA, LabelSpreading": peer(spreading, draw, draw.unlabelled, axes=50),
                "tuned RBF SVM": peer(PEERS["tuned RBF SVM"], draw),
            }
            records += [{"method": method, "labels": count} | scores for method, scores in found.items()]
    accuracy = show(records, "method", "labels")["accuracy"]
    series = {method: (counts, accuracy[method].to_numpy()) for method in found}
    (options.out / "labels.png").write_bytes(figures.lines(series, "labels a class", "MNIST test accuracy %", log=True))


def ingredients(options):
    """The default with one thing taken away."""
    anywhere = {
        "the default": ({}, nullcontext()),
        "regressors bypassed": ({"bypass": True}, nullcontext()),
        "no labels in the encoder": ({"label_weight": 0}, nullcontext()),
        "no teacher": ({}, patch.object(recipes, "MANY_LABELS", 0)),
        "no choice of scaling": ({"scaling": "standard"}, nullcontext()),
        "no noise": ({"noise": 0}, nullcontext()),
    }
    with_shape = {
        "the default": ({}, nullcontext()),
        "no warps": ({}, patch.object(image, "warp", lambda images, _: images)),
        "no patches": ({}, patch.object(image, "common_patches", lambda _: None)),
    }
    runs = [("tables", table_draw(table, options.seed), anywhere, {}) for table in read_tables(options.data).values()]
    for name in ("mnist", "fashion-mnist"):
        draw = image_draw(image_data(options, name), name, options.seed)
        runs += [("images", draw, anywhere, {}), ("image_shape", draw, with_shape, {"image_shape": (28, 28)})]
    records = []
    for kind, draw, variants, shared in runs:
        for variant, (settings, change) in variants.items():
            with change:
                records.append({"data": kind, "variant": variant} | ours(draw, options.seed, **settings, **shared))
    show(records, "data", "variant")


if __name__ == "__main__":
    main(
        __doc__,
        {part.__name__: part for part in (tables, images, unlabelled_images, unlabelled, novelty, curve, ingredients)},
    )
