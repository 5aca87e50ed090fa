"""Signals, mixed tables and counts, each on rows that the fit never saw."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

from classpull import InputError, evaluate, load
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.features.choice import choose_features
from classpull.features.image import common_patches, patch_maps
from classpull.numerics.devices import CPU
from classpull.recipes import SIGNALS
from helpers import blobs, bursts, counts, quick, spectra


def accuracy(estimator, X, y, known):
    fitted = estimator.fit(X[:known], y[:known])
    return (fitted.class_probabilities(X[known:]).argmax(1) == y[known:]).mean()


def test_spectra_get_derivatives_unasked_also_beside_other_columns():
    X, y = spectra()
    X = np.c_[np.random.default_rng(0).normal(size=(200, 2)) * 100, X]
    assert accuracy(estimator := quick(epochs=200), X, y, 10) > max(0.95, accuracy(quick(signal_shape=None), X, y, 10))
    assert estimator.summary_["scaling"] == "derivatives"


def test_series_of_several_channels_go_in_and_come_out_in_their_shape(tmp_path):
    X, y = bursts()
    estimator = quick(signal_shape=(100, 2), epochs=200)
    assert accuracy(estimator, X, y, 20) > 0.95
    assert accuracy(quick(signal_shape=None), X.reshape(200, -1), y, 20) < 0.75
    estimator.save(tmp_path / "m")
    mapped = load(tmp_path / "m").transform(X)
    assert mapped.shape == X.shape
    np.testing.assert_allclose(estimator.transform(X[:3].reshape(3, -1)), mapped[:3].reshape(3, -1), atol=1e-3)
    with pytest.raises(InputError, match=r"shape \(2, 100\), but the settings say \(100, 2\)"):
        estimator.transform(X.transpose(0, 2, 1))


def test_columns_without_an_order_are_no_signal():
    X, y = spectra(30)
    for table in (X[:, np.random.default_rng(0).permutation(150)], blobs(columns=40)[0][:30]):
        stats = choose_features(Rows.of(table, y), SIGNALS[:1], CPU, 0).stats
        assert SIGNALS[0].handicap(stats, torch.from_numpy(table)) == np.inf


def test_flat_pictures_are_no_signal():
    X = zoom(load_digits().images[:100], (1, 3, 3), order=1).reshape(100, -1)
    stats = ColumnStats.of_all(Rows.of(X, np.zeros(100, int)), CPU)
    assert SIGNALS[0].handicap(stats, torch.from_numpy(X)) == np.inf


def test_patch_maps_ignore_an_images_brightness_and_tell_stripes_apart():
    stripes = (torch.arange(16) // 2 % 2 / 2).expand(1, 1, 16, 16)
    images = torch.cat([stripes, stripes + 0.4, stripes.transpose(2, 3)])
    maps = patch_maps(images, common_patches(images), 7)
    assert maps[0] @ maps[1] > 0.999 and maps[0] @ maps[2] < 0.7


def test_a_3d_npz_is_signals_if_the_settings_say_so(cli):
    X, y = bursts(40)
    np.savez("a.npz", X=X, y=y)
    Path("a.yaml").write_text(Path("quick.yaml").read_text() + "signal_shape: [100, 2]\n")
    cli("fit a.npz --out model --config a.yaml")
    cli("transform model a.npz --out b.npz")
    assert load("model").image_shape is None and np.load("b.npz")["X"].shape == X.shape


def test_evaluate_sets_pls_da_beside_spectra_only():
    X, y = spectra(60)
    found = evaluate(X[:20], y[:20], quick(), X_test=X[20:], y_test=y[20:]).metrics["classifiers"]
    assert found["PLS-DA"]["accuracy"] > 0.95 and "random forest" in found
    X, y = blobs(columns=30)
    assert "PLS-DA" not in evaluate(X[::2], y[::2], quick(), X_test=X[1::2], y_test=y[1::2]).metrics["classifiers"]


@pytest.mark.parametrize("telling", ["gaps", "a skewed column"])
def test_a_mixed_table_learns_from(telling):
    rng, y = np.random.default_rng(10), np.arange(400) % 2
    X = pd.DataFrame({"site": rng.choice(list("abcd"), 400), "dose": rng.normal(size=400)})
    X["level"] = np.exp(3 * rng.normal(size=400) + 10 * y * (telling != "gaps"))
    X.loc[(y == 1) & (telling == "gaps"), "dose"] = np.nan
    X.loc[300:, "site"] = "never seen"
    assert accuracy(quick(epochs=200), X, y, 60) > 0.9


def test_counts_are_normalised_by_their_totals():
    X, y = counts()
    assert accuracy(estimator := quick(epochs=200), X, y, 30) > max(0.9, accuracy(quick(scaling="standard"), X, y, 30))
    assert estimator.summary_["scaling"].startswith("counts")


def test_an_h5ad_file_from_fit_to_an_h5ad_file(cli):
    X, y = counts()
    names = np.array(["T", "B", "NK"], object)[y]
    obs = pd.DataFrame(
        {"kind": pd.Categorical(np.where(np.arange(240) < 45, names, None)), "donor": np.arange(240) // 4}
    )
    cells = anndata.AnnData(
        X, obs.set_axis([f"cell{i}" for i in range(240)]), pd.DataFrame(index=[f"g{i}" for i in range(200)])
    )
    cells.write_h5ad("a.h5ad")
    cells[45:, ::-1].copy().write_h5ad("reversed.h5ad")
    assert "45 in 3 classes, and 195 unlabelled" in cli(
        "fit a.h5ad --label kind --group donor --out model --config quick.yaml"
    )
    assert json.loads(Path("model/summary.json").read_text())["columns_used"][:2] == ["g0", "g1"]
    cli("predict model reversed.h5ad --out b.h5ad")
    cli("transform model a.h5ad --out c.h5ad")
    cli("predict model a.h5ad --out d.csv")
    assert (anndata.read_h5ad("b.h5ad").obs.prediction == names[45:]).mean() > 0.85
    mapped = anndata.read_h5ad("c.h5ad")
    np.testing.assert_allclose(
        mapped.X, load("model").transform(pd.DataFrame(X.toarray(), columns=cells.var_names)), atol=1e-2
    )
    assert mapped.obs.donor.tolist() == obs.donor.tolist() and pd.read_csv("d.csv").cell[3] == "cell3"
    assert "Did you mean 'kind'" in cli("fit a.h5ad --label kinds --out other", code=2)


@pytest.mark.parametrize(("window", "favoured"), [(4, False), (20, True)])
def test_convolutions_are_favoured_only_where_columns_are_surely_a_signal(window, favoured):
    cells = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).normal(size=(60, 320)), window, 1).mean(2)
    rows, convolutions = Rows.of(cells, np.arange(60) % 20), next(s for s in SIGNALS if s.name == "convolutions")
    handicap = convolutions.handicap(ColumnStats.of(rows, CPU), rows.tensor(CPU))
    assert handicap < 0.5 if favoured else 1 < handicap < 1.2
