import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from classpull import MahalanobisAutoencoder, stages
from classpull.data.rows import Rows
from classpull.networks import metric
from classpull.networks.descent import Descent, Schedule
from classpull.networks.training import Training
from classpull.numerics.algebra import linear
from classpull.numerics.devices import CPU
from helpers import blobs, quick, recipe_for


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def metric_loss(rows, rebuilt, factor):
    return metric.metric_loss(rows @ metric.unit_volume(factor), rebuilt @ metric.unit_volume(factor))


def test_the_divergence_equals_torchs():
    a, b = normal(30, 4), normal(30, 4, seed=1) * 2 + 1
    p, q = ((rows.mean(0), rows.T.cov()) for rows in (a, b))
    torch.testing.assert_close(metric.divergence(*p, *q), kl_divergence(MultivariateNormal(*p), MultivariateNormal(*q)))
    assert abs(metric.divergence(*p, *p)) < 1e-12


def test_the_metric_loss_passes_a_gradient_check():
    rebuilt, factor = normal(12, 5, seed=1).requires_grad_(), normal(5, 3, seed=2).requires_grad_()
    assert torch.autograd.gradcheck(lambda *free: metric_loss(normal(12, 5), *free), (rebuilt, factor))


@pytest.mark.parametrize("rows", [normal(2, 6), torch.zeros(8, 6), normal(8, 1).repeat(1, 6)])
def test_singular_covariances_and_a_distance_of_zero_stay_finite(rows):
    rebuilt, factor = rows.float().clone().requires_grad_(), torch.eye(6)[:, :4].requires_grad_()
    loss = metric_loss(rows.float(), rebuilt, factor)
    assert all(value.isfinite().all() for value in (loss, *torch.autograd.grad(loss, (rebuilt, factor))))


def test_the_metric_is_learned_and_does_not_collapse(digits):
    X, _, y, _ = digits
    start, end = (MahalanobisAutoencoder(label_weight=0, epochs=n).fit(X, y).metric_factor_ for n in (1, 300))
    assert np.linalg.det(end.T @ end) == pytest.approx(1, abs=0.01)
    assert np.linalg.svd(end, compute_uv=False).min() > 0.1
    assert np.abs(end - start).max() > 0.05


def test_the_metric_brings_the_rebuilt_rows_spread_nearer_to_the_rows(digits):
    """Without it, a narrow autoencoder shrinks every direction that it cannot rebuild."""
    X, X_test = digits[:2]
    models = [
        MahalanobisAutoencoder(n_components=2, label_weight=0, metric_weight=w, epochs=100).fit(X) for w in (1, 0)
    ]
    factor, features = torch.from_numpy(models[0].metric_factor_), models[0].model_.features
    rebuilt = [features(torch.from_numpy(model.inverse_transform(model.transform(X_test)))) for model in models]
    losses = [float(metric_loss(features(torch.from_numpy(X_test)), rows, factor)) for rows in rebuilt]
    assert losses[0] < 0.8 * losses[1]


def test_descent_takes_the_steps_of_torchs_adamw():
    ours, theirs = normal(5).float(), normal(5).float().requires_grad_()
    schedule = Schedule(steps=30, batch_size=1, learning_rate=0.1, weight_decay=0.2, one_cycle=False)
    Descent([ours], schedule).finish(lambda *_: (torch.zeros(()), [ours**3]), 1, 0)
    optimiser = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.2)
    for _ in range(30):
        theirs.grad = theirs.detach() ** 3
        optimiser.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_the_large_product_equals_the_plain_one():
    rows, weight, bias = normal(600, 200).float(), normal(100, 200, seed=1).float(), normal(100).float()
    torch.testing.assert_close(linear(rows, weight, bias), rows @ weight.T + bias, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("estimator", [quick(), MahalanobisAutoencoder(3, preset="paper", epochs=60)])
def test_resumed_training_is_bitwise_equal(estimator):
    recipe = recipe_for(estimator, rows := Rows.of(*blobs()))
    data, _ = stages.teach(rows, stages.fit_features(rows, recipe)[0], recipe)
    whole, first, second = (Training(data, recipe.learning, CPU, 0) for _ in range(3))
    list(whole.steps())
    next(done for done in first.steps() if done == 25)
    second.resume(first.state())
    assert len(list(second.steps())) == 35
    torch.testing.assert_close(second.result().tensors(), whole.result().tensors(), atol=0, rtol=0)
