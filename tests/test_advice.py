"""Which rows to trust, which columns matter, and rows that count for more than others."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import SelectFromModel

from classpull import CentroidClassifier, CentroidTransformer, InputError, MahalanobisAutoencoder, load, recipes
from classpull.advice.trust import conformal_sets, shortfall
from helpers import ROOT, blobs, quick, spectra


@given(st.integers(1, 60), st.floats(0.5, 0.99))
def test_a_set_covers_each_row_that_is_left_out_often_enough(n, coverage):
    scores = np.linspace(0.01, 0.4, n + 1)
    covered = [conformal_sets(scores[None, [i]], np.delete(scores, i), coverage)[0, 0] for i in range(n + 1)]
    assert coverage - 1e-6 <= np.mean(covered) <= coverage + 1 / (n + 1) + 1e-6
    assert all(covered) == bool(shortfall(n, coverage))


@pytest.mark.parametrize("kind", ["teachers", "many labels", "no labels in the loss"])
def test_sets_cover_new_rows(kind, monkeypatch):
    monkeypatch.setattr(recipes, "MANY_LABELS", 100 if kind == "many labels" else 4000)
    (X, y), (X_test, y_test) = (
        blobs([600 if kind == "many labels" else 150] * 3, gap=1.5),
        blobs([1000] * 3, seed=1, gap=1.5),
    )
    fitted = quick(epochs=50, label_weight=0 if kind == "no labels in the loss" else "auto").fit(X, y)
    for coverage in (0.7, 0.9):
        sets = fitted.prediction_sets(X_test, coverage)
        assert sets[np.arange(3000), y_test].mean() == pytest.approx(coverage, abs=0.06) and sets.sum(1).mean() < 2


def test_too_few_labels_for_the_coverage_are_told():
    fitted = quick().fit(*blobs([6, 6]))
    with pytest.warns(UserWarning, match="at least 99 held-out labels, and the fit had 12"):
        assert fitted.prediction_sets(blobs()[0], 0.99).all()
    with pytest.raises(InputError, match="between 0 and 1"):
        fitted.prediction_sets(blobs()[0], 90)


def test_predict_says_which_rows_to_trust_and_why_not(cli):
    X, y = blobs([100, 100], gap=2)
    pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["a", "b"])[y]).to_csv("a.csv", index=False)
    centres = X[y == 0].mean(0), X[y == 1].mean(0)
    new = np.array([1.3 * centres[0], sum(centres) / 2, centres[0] + 30, [0, np.nan, np.nan, np.nan, np.nan]])
    pd.DataFrame(new).add_prefix("x").to_csv("new.csv", index=False)
    cli("fit a.csv --label kind --out model")
    assert "unsure 25%" in cli("predict model new.csv --out b.csv --coverage 0.98 --probabilities")
    found = pd.read_csv("b.csv")
    assert found.trust.tolist() == ["yes", "unsure", "unlike the training rows", "mostly missing"]
    assert found.set[:2].tolist() == ["a", "a | b"]
    np.testing.assert_allclose(found[["probability_a", "probability_b"]].max(axis=1), found.probability)


def test_drift_is_named_and_other_class_shares_are_none(cli, wine):
    wine[::2].to_csv("a.csv", index=False)
    cli("fit a.csv --label kind --out model --config quick.yaml")
    new = wine[1::2]
    batches = {"same": new, "one class": new[new.kind == "c"], "shifted": new.assign(ash=new.ash + 0.4)}
    for name, rows in (batches | {"emptied": new.assign(ash=np.nan)}).items():
        rows.to_csv("new.csv", index=False)
        for command in ("predict", "transform"):
            printed = cli(f"{command} model new.csv --out b.csv --overwrite")
            assert ("drifted" in printed) == ("most in 'ash'." in printed) == (name in ("shifted", "emptied"))


def test_a_tilted_baseline_is_drift():
    X, y = spectra()
    fitted = quick().fit(X[:40], y[:40])
    assert not fitted.drifted_columns(X[40:])
    assert fitted.drifted_columns(X[40:] + np.linspace(-0.5, 0.5, 150))


def test_a_model_without_calibration_asks_for_a_refit_and_predicts_as_before(cli):
    path = ROOT / "tests/saved/format-1-many-classes"
    X = np.load(f"{path}.npz")["X"]
    np.savez("a.npz", X=X)
    assert "needs a refit" in cli(f"predict {path}.safetensors a.npz --out b.csv")
    assert list(pd.read_csv("b.csv").columns) == ["prediction", "probability", "novelty"]
    with pytest.raises(InputError, match="needs a refit"):
        load(f"{path}.safetensors").prediction_sets(X)


@pytest.mark.parametrize(("shape", "rule"), [((60, 2000), "sum"), ((400, 12), "sum"), ((400, 12), "product")])
def test_the_planted_columns_stand_out_and_on_noise_none_does(shape, rule, tmp_path):
    X, tiny = np.random.default_rng(10).normal(size=shape), quick(epochs=1, regressor_steps=1)
    y = np.arange(len(X)) % 2
    assert not tiny.fit(X, y).feature_importances_.any()
    if rule == "sum":
        X[:, [3, 7]] += 2 * y[:, None]
    else:
        y = X[:, 3] * X[:, 7] > 0
    selector = SelectFromModel(tiny, threshold="0.5*mean", max_features=2).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [3, 7]
    selector.estimator_.save(tmp_path / "m")
    found = np.sort(load(tmp_path / "m").feature_importances_)
    assert found[-2] > 4 * found[-3]


def test_importance_finds_a_faint_peak_under_scatter_and_goes_by_a_frames_columns(wine):
    assert abs(quick(epochs=1).fit(*spectra(60)).feature_importances_.argmax() - 75) < 6
    X = wine[["ash"]].assign(id=wine.index, site=np.where(wine.kind == "a", "east", "west"))
    found = quick(epochs=1).fit(X, wine.kind).feature_importances_
    assert found[2] > found[0] > found[1] == 0


@pytest.mark.parametrize("estimator", [CentroidTransformer(), MahalanobisAutoencoder(hidden_size=32)])
def test_light_rows_with_wrong_labels_are_outweighed(estimator):
    (X, y), (X_test, y_test) = blobs([90, 90]), blobs([100, 100], seed=1)
    light = np.arange(180) % 3 > 0
    fitted = estimator.fit(X, y ^ light, sample_weight=np.where(light, 0.01, 1))
    assert (fitted.class_probabilities(X_test).argmax(1) == y_test).mean() > 0.95


@pytest.mark.parametrize("settings", [{"pairing": "stream"}, {"pairing": "closed"}, {"preset": "paper-wdbc"}])
def test_rows_are_pulled_to_the_weighted_centre(settings):
    X, y = blobs([60, 60], 2, gap=10)
    weights = np.where(X[:, 0] > np.array([X[y == k, 0].mean() for k in (0, 1)])[y], 10.0, 1.0)
    mapped = quick(epochs=200, regressor_steps=800, **settings).fit(X, y, sample_weight=weights).transform(X)
    np.testing.assert_allclose(mapped[:60].mean(0), np.average(X[:60], 0, weights[:60]), atol=0.25)
    assert abs(np.average(X[:60, 0], weights=weights[:60]) - X[:60, 0].mean()) > 0.5


def test_a_weight_of_0_removes_a_row_and_equal_weights_change_nothing():
    X, y = blobs()
    weights = 3.0 * (y < 2)
    weighted, plain = (
        CentroidClassifier(transformer=quick()).fit(*given) for given in [(X, y, None, None, weights), (X[:40], y[:40])]
    )
    np.testing.assert_allclose(weighted.predict_proba(X), plain.predict_proba(X))
    with pytest.raises(InputError, match="row 0 has -3"):
        quick().fit(X, y, sample_weight=-weights)
