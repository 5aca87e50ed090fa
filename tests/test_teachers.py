"""Held-out opinions, the graph, and who gets a say."""

import os

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_moons
from torch.nn.functional import cross_entropy

from classpull import recipes, stages
from classpull.data.gathering import gather
from classpull.data.labels import encode_labels
from classpull.data.rows import Rows
from classpull.features.choice import choose_features
from classpull.networks.training import Training
from classpull.numerics.devices import CPU
from classpull.numerics.neighbours import EXACT_ROWS, nearest
from classpull.numerics.sampling import Random
from classpull.teachers import kernel
from classpull.teachers.base import Evidence
from classpull.teachers.blending import _toward_own_shares, blend
from classpull.teachers.calibration import FOR_LOGITS, best_sharpness
from classpull.teachers.graph import Graph, spread_labels
from classpull.teachers.linear import LinearTeacher
from classpull.teachers.view import View
from helpers import blobs, correlated, quick, recipe_for, run_python


def blended(X, y, unlabelled):
    rows = gather(X, encode_labels(y), unlabelled)
    everything = rows.tensor(CPU).float()
    evidence = Evidence(
        rows.labelled, torch.arange(len(X)), everything[: len(X)], everything[len(X) :][:300], everything, 0
    )
    return blend(recipes.CENTROID.teaching.teachers, evidence, everything[len(X) :])


@pytest.mark.parametrize("groups", [torch.arange(24), torch.arange(24) % 9])
def test_held_out_errors_equal_those_of_real_refits(groups):
    rows, targets = Random(0, "test").normal(24, 5).double().split(3, 1)
    gram = (-torch.cdist(rows, rows)).exp() + 0.1 * torch.eye(24)
    values, vectors = (part.float() for part in torch.linalg.eigh(gram))
    errors = kernel.held_out_errors(vectors / values, vectors, torch.linalg.solve(gram, targets).float(), groups)
    for row in range(24):
        seen = groups != groups[row]
        refitted = gram[row, seen] @ torch.linalg.solve(gram[seen][:, seen], targets[seen])
        torch.testing.assert_close(errors[row], (targets[row] - refitted).float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("count", [300, EXACT_ROWS + 1])
def test_neighbours_are_the_nearest(count):
    points = Random(0, "test").normal(count, 4)
    exact = torch.cdist(points[:200].double(), points.double()).topk(6, largest=False)
    assert (nearest(points, 5)[1][:200] == exact.indices[:, 1:]).float().mean() > 0.98


def test_the_graph_is_symmetric_and_normalised():
    matrix = Graph.of(Random(0, "test").normal(50, 3))(torch.eye(50))
    torch.testing.assert_close(matrix, matrix.T)
    assert float(torch.linalg.eigvalsh(matrix)[-1]) == pytest.approx(1, abs=1e-4)


def test_labels_spread_along_the_graph_and_never_to_their_own_row():
    """Two long parallel lines, labelled at opposite ends: the nearest label is the wrong one for most rows."""
    along = torch.linspace(0, 10, 60)
    first, second = (torch.stack([x, torch.full((60,), side)], 1) for x, side in ((along, 0.0), (10 - along, 2.0)))
    graph = Graph.of(torch.cat([first[:3], second[:3], first[3:], second[3:]]))
    held_out, rest = spread_labels(graph, torch.tensor([0, 0, 1, 1, 1, 1]), torch.arange(6) % 3, torch.ones(6))
    assert held_out[2].tolist() == [1, 0]  # its own, wrong label does not count
    assert rest.argmax(1).tolist() == [0] * 57 + [1] * 57


def test_the_graph_gets_a_say_where_unlabelled_rows_have_structure():
    X, y = make_moons(1000, noise=0.06, random_state=10)
    found = blended(X[:14], y[:14], X[14:])
    alone, helped = found.average.predict(torch.tensor(X[14:]).float()), found.final.unlabelled
    assert found.gain > 0.3
    assert (helped.argmax(1).numpy() == y[14:]).mean() > max(0.98, (alone.argmax(1).numpy() == y[14:]).mean())


@pytest.mark.parametrize("seed", range(4))
def test_the_graph_gets_no_say_from_random_labels_saved_twice(seed):
    X = np.random.default_rng(seed).normal(size=(560, 10))
    assert blended(np.tile(X[:60], (2, 1)), np.arange(120) % 2, X[60:]).gain == 0


def test_guesses_move_toward_the_unlabelled_rows_own_class_shares():
    guesses = torch.tensor([[0.9, 0.1]] * 90 + [[0.1, 0.9]] * 9 + [[0.45, 0.55]])
    assert _toward_own_shares(guesses, torch.arange(20) % 2).argmax(1).tolist() == [0] * 90 + [1] * 9 + [0]


def test_many_unlabelled_rows_of_wide_data_are_seen_along_a_few_axes():
    X, y = blobs([200, 200], 100, gap=12)
    rows = Rows.of(X, np.where(np.arange(400) % 20, -1, y))
    view = View.of(rows, choose_features(rows.labelled, recipes.SCALINGS[:1], CPU, 0), most_axes=8, many=300, seed=0)
    seen = view(rows)
    assert seen.shape == (400, 8) and (seen[:, 0] > 0).numpy().tolist() in ((y == 0).tolist(), (y == 1).tolist())


def test_among_many_labels_the_unlabelled_rows_still_shape_the_classes(monkeypatch):
    monkeypatch.setattr(recipes, "MANY_LABELS", 100)
    (X, y), (unlabelled, _) = blobs([100, 100]), blobs([300, 300], seed=1)
    rows = gather(X, encode_labels(y), unlabelled)
    recipe = recipe_for(quick(precision="float32"), rows)
    data, used = stages.teach(rows, stages.fit_features(rows, recipe)[0], recipe)
    training = Training(data, recipe.learning, CPU, 0)
    training.extras = training.extras.clone().requires_grad_()
    next(training.steps())
    assert used == 600 and training.n_extras == 128
    assert training.extras.grad.any(1).sum() > 100  # all that were drawn, less the repeats
    assert (data.guesses.argmax(1).numpy() == np.repeat([0, 1], 300)).mean() > 0.95


def test_k_means_runs_quietly_after_a_fit_to_many_unlabelled_rows():
    """A library that brings its own OpenMP build of OpenBLAS would stop scikit-learn from limiting SciPy's."""
    code = (
        "import numpy as np; from classpull import CentroidTransformer as T; from sklearn.cluster import KMeans;"
        "X = np.random.default_rng(0).random((6000, 300), 'f');"
        "T(epochs=1, regressor_steps=1).fit(X[:40], np.arange(40) % 2, X); KMeans(10, max_iter=2).fit(X)"
    )
    done = run_python(code, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_linear_teacher_learns_from_unlabelled_rows_unless_they_mislead(shuffled):
    """The classes scatter along a few shared directions, which shuffling each column hides."""
    rng, y = np.random.default_rng(10), np.arange(1360) % 10
    X = rng.normal(size=(10, 60))[y] / 2 + rng.normal(size=(1360, 8)) @ rng.normal(size=(8, 60))
    X, extra, X_test = np.split((X + rng.normal(size=X.shape)).astype("f"), [60, 360])

    def accuracy(unlabelled):
        evidence = Evidence.of(Rows.of(X, y[:60]), torch.tensor(X), torch.tensor(unlabelled), 0)
        opinion = blend([LinearTeacher()], evidence, evidence.labelled[:0]).average
        return (opinion.predict(evidence.shortened(torch.tensor(X_test))).argmax(1).numpy() == y[360:]).mean()

    gain = accuracy(rng.permuted(extra, axis=0) if shuffled else extra) - accuracy(extra[:0])
    assert gain > (-0.01 if shuffled else 0.01)


@pytest.mark.parametrize("shape", [(40, 3), (900, 200), (3000, 700)])
@pytest.mark.parametrize("lead", [0, 0.3, 2, 30])
def test_the_best_sharpness_is_that_of_trying_every_option(shape, lead):
    rng = Random(0, "test")
    scores, labels = rng.normal(*shape), rng.below(shape[1], shape[0])
    scores[torch.arange(len(labels)), labels] += lead
    losses = {option: float(cross_entropy(scores.double() * option, labels)) for option in FOR_LOGITS}
    assert losses[best_sharpness(scores, labels, FOR_LOGITS)] < min(losses.values()) + 1e-6


def test_pixels_are_not_whitened_and_correlated_columns_are():
    def basis(X, y):
        rows, recipe = Rows.of(X, y), recipe_for(quick(), Rows.of(X, y))
        return stages.teach(rows, stages.fit_features(rows, recipe)[0], recipe)[0].basis

    assert basis(*load_digits(return_X_y=True)) is None
    assert basis(*correlated([15] * 20)).shape == (40, 40)
