"""Statistics, warps and the span."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.nn import functional as F

from classpull import stages
from classpull.data.rows import Rows
from classpull.data.statistics import ColumnStats
from classpull.features import signal
from classpull.features.image import warp
from classpull.features.span import Span, small_basis
from classpull.numerics.devices import CPU
from classpull.numerics.sampling import Random
from helpers import blobs, quick, recipe_for


@given(st.lists(st.integers(0, 11), max_size=20), st.sampled_from([np.asarray, sparse.csr_array]))
def test_any_subset_of_rows_has_their_cells_and_labels(places, container):
    X, labels = np.arange(36.0).reshape(12, 3), np.r_[0, -1, 1, 1, 0, [-1] * 7]
    subset = Rows.of(X[:5], labels[:5], None, container(X[5:]))[np.array(places, int)]
    np.testing.assert_array_equal(subset.map(torch.clone, CPU), X[places])
    assert subset.labelled.numbers.tolist() == [place for place in places if labels[place] >= 0]


@pytest.mark.parametrize("wild", [[9999], [-999] * 5, [9999, 1e9]])
def test_wild_cells_move_no_statistic(wild):
    X, y = blobs([50, 50])
    spoiled = X.copy()
    spoiled[: len(wild), 0] = wild
    stats, tame = ColumnStats.of(Rows.of(spoiled, y), CPU), X[len(wild) :, 0]
    assert [stats.mean[0], stats.std[0], stats.high[0]] == pytest.approx([tame.mean(), tame.std(), tame.max()])


def test_a_rare_class_far_out_and_a_rare_level_are_not_wild():
    X, y = blobs([200, 3])
    X[y == 1, 0], X[:, 1] = 5000, np.arange(203) == 7
    assert ColumnStats.of(Rows.of(X, y), CPU).high[:2].tolist() == [5000, 1]


def test_warps_move_each_image_a_little_and_differently():
    image = torch.zeros(200, 1, 21, 21)
    image[:, :, 4:7, 13:16] = 1
    warped = warp(image, Random(0, "test"))[:, 0]
    centres = torch.stack([(warped.sum(axis) * torch.arange(21)).sum(1) / warped.sum((1, 2)) for axis in (2, 1)], 1)
    assert (centres.std(0) > 0.4).all() and (centres - torch.tensor([5, 14])).abs().max() < 5
    torch.testing.assert_close(centres.mean(0), torch.tensor([5.0, 14.0]), atol=0.3, rtol=0)


def test_warped_copies_reach_the_training_set_with_their_rows_classes(digits):
    rows = Rows.of(digits[0][:40], digits[2][:40])
    recipe = recipe_for(quick(image_shape=(8, 8)), rows)
    data, _ = stages.teach(rows, stages.fit_features(rows, recipe)[0], recipe)
    distances, nearest = torch.cdist(data.extras[-500:], data.labelled).min(1)
    assert distances.median() > 0.1
    assert (data.guesses[-500:].argmax(1) == data.labels[nearest]).float().mean() > 0.9


def test_the_span_keeps_the_distances_of_new_rows_too():
    rows, new = Random(0, "test").normal(2, 12, 300)
    span = Span.of(rows)
    assert span(new).shape == (12, 13)
    torch.testing.assert_close(torch.cdist(span(new), span(rows)), torch.cdist(new, rows), atol=0.02, rtol=0)
    torch.testing.assert_close(span.lifted(span(rows)), rows, atol=1e-3, rtol=0)


def test_the_small_basis_holds_the_telling_direction_that_the_leading_axes_miss():
    rows = Random(0, "test").normal(20, 100) * torch.linspace(3, 0.01, 100)
    telling = torch.eye(100)[-1] * torch.tensor([[1.0], [-1.0]])
    plain, basis = small_basis(rows, 5, None, 1, 0), small_basis(rows, 5, telling, 8, 0)
    assert (len(plain), len(basis)) == (5, 8)
    assert plain[:, -1].norm() < 0.1 and basis[:, -1].norm() > 0.999
    torch.testing.assert_close(basis @ basis.T, torch.eye(8), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("length", "channels"), [(16, 1), (206, 3), (601, 1), (3001, 2)])
def test_a_signals_filters_and_bands_are_torchs_own(length, channels):
    rng = Random(0, "test")
    signals, filters = rng.normal(5, length, channels).transpose(1, 2), rng.normal(4, channels, 5)
    torch.testing.assert_close(signal._filtered(signals, filters, 2, 3), F.conv1d(signals, filters, None, 2, 0, 3))
    power = torch.fft.rfft(signals).abs()[..., 1:].square()
    pooled = F.adaptive_avg_pool1d(power, min(signal.POSITIONS, length // 2))
    torch.testing.assert_close(signal._bands(signals), pooled.flatten(1) ** 0.25)
