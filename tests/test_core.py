import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributions import MultivariateNormal, kl_divergence

from classpull import MahalanobisAutoencoder
from classpull.core import autoencoder, kernels, metric, regressors
from classpull.core.descent import Descent, Schedule
from classpull.core.numerics import linear
from classpull.core.preparation import Rows, choose_lens
from classpull.core.teaching import teach
from classpull.planning import Shape, make_plan
from helpers import blobs, quick


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def lesson_and_plan(estimator, X, y):
    rows = Rows(X, y, X[:0])
    plan = make_plan(estimator.settings(), Shape(len(X), 0, X.shape[1], rows.n_classes))
    return teach(rows, choose_lens(rows, plan), plan), plan


def test_the_divergence_equals_torchs():
    a, b = normal(30, 4), normal(30, 4, seed=1) * 2 + 1
    p, q = ((rows.mean(0), rows.T.cov()) for rows in (a, b))
    torch.testing.assert_close(metric.divergence(*p, *q), kl_divergence(MultivariateNormal(*p), MultivariateNormal(*q)))
    assert abs(metric.divergence(*p, *p)) < 1e-12


def test_the_metric_loss_passes_a_gradient_check():
    rebuilt, factor = normal(12, 5, seed=1).requires_grad_(), normal(5, 3, seed=2).requires_grad_()
    assert torch.autograd.gradcheck(lambda *free: metric.metric_loss(normal(12, 5), *free), (rebuilt, factor))


@pytest.mark.parametrize("rows", [normal(2, 6), torch.zeros(8, 6), normal(8, 1).repeat(1, 6)])
def test_singular_covariances_and_a_distance_of_zero_stay_finite(rows):
    rebuilt, factor = rows.float().clone().requires_grad_(), torch.eye(6)[:, :4].requires_grad_()
    loss = metric.metric_loss(rows.float(), rebuilt, factor)
    assert all(value.isfinite().all() for value in (loss, *torch.autograd.grad(loss, (rebuilt, factor))))


def test_the_metric_is_learned_and_does_not_collapse(digits):
    X, _, y, _ = digits
    start, end = (MahalanobisAutoencoder(label_weight=0, epochs=n).fit(X, y).metric_factor_ for n in (1, 300))
    assert np.linalg.det(end.T @ end) == pytest.approx(1, abs=0.01)
    assert np.linalg.svd(end, compute_uv=False).min() > 0.1
    assert np.abs(end - start).max() > 0.05


def test_descent_takes_the_steps_of_torchs_adamw():
    ours, theirs = normal(5).float(), normal(5).float().requires_grad_()
    schedule = Schedule(steps=30, batch_size=1, learning_rate=0.1, weight_decay=0.2, one_cycle=False)
    Descent([ours], schedule).finish(lambda *_: (torch.zeros(()), [ours**3]), 1, 0)
    optimiser = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.2)
    for _ in range(30):
        theirs.grad = theirs.detach() ** 3
        optimiser.step()
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize("groups", [None, torch.arange(24) % 9])
def test_held_out_errors_equal_those_of_real_refits(groups):
    rows, targets = normal(24, 3), normal(24, 2, seed=1)
    gram = (-torch.cdist(rows, rows)).exp() + 0.1 * torch.eye(24)
    values, vectors = (part.float() for part in torch.linalg.eigh(gram))
    errors = kernels._held_out_errors(vectors / values, vectors, torch.linalg.solve(gram, targets).float(), groups)
    for row in range(24):
        seen = torch.arange(24) != row if groups is None else groups != groups[row]
        refitted = gram[row, seen] @ torch.linalg.solve(gram[seen][:, seen], targets[seen])
        torch.testing.assert_close(errors[row], (targets[row] - refitted).float(), atol=1e-4, rtol=1e-4)


def test_the_large_product_equals_the_plain_one():
    rows, weight, bias = normal(600, 200).float(), normal(100, 200, seed=1).float(), normal(100).float()
    torch.testing.assert_close(linear(rows, weight, bias), rows @ weight.T + bias, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("estimator", [quick(), MahalanobisAutoencoder(3, preset="paper", epochs=60)])
def test_resumed_training_is_bitwise_equal(estimator):
    lesson, plan = lesson_and_plan(estimator, *blobs())
    whole, first, second = (autoencoder.Training(lesson, plan) for _ in range(3))
    list(whole.steps())
    next(done for done in first.steps() if done == 25)
    second.resume(first.state())
    assert len(list(second.steps())) == 35
    torch.testing.assert_close(second.result().weights, whole.result().weights, atol=0, rtol=0)


@pytest.mark.parametrize("changes", [{}, {"autoencoder": "mahalanobis"}, {"image_shape": (8, 8)}])
def test_a_training_step_keeps_every_tensor_on_the_device(changes, digits, monkeypatch):
    """Fake tensors refuse to mix devices as CUDA's do, and have no values to read back."""
    lesson, plan = lesson_and_plan(quick(**changes), digits[0], digits[2])
    monkeypatch.setattr(autoencoder, "pick_device", lambda _: torch.device("meta"))
    training = autoencoder.Training(lesson, plan)
    with FakeTensorMode(allow_non_fake_inputs=True):
        loss, slopes = training._gradients(torch.zeros(4, dtype=torch.long, device="meta"), None)
        parameters = [part.to("meta") for part in regressors.initial(range(3), 8, 0)]
        tables = (torch.zeros(shape, device="meta") for shape in [(4, 8), (3, 4), (4,)])
        slopes += regressors.gradients(parameters, *tables)[1]
    assert {tensor.device.type for tensor in [loss, *slopes]} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("changes", [{}, {"autoencoder": "mahalanobis"}, {"image_shape": (8, 8)}])
def test_a_cuda_fit_learns_and_transforms_alike_on_both_devices(changes, digits):
    X, X_test, y, y_test = digits
    fitted = quick(device="cuda", epochs=300, pairing="stream", **changes).fit(X, y)
    assert (fitted.class_probabilities(X_test).argmax(1) == y_test).mean() > 0.9
    many = np.tile(X_test, (4, 1))
    np.testing.assert_allclose(fitted.transform(many), fitted.set_params(device="cpu").transform(many), atol=0.1)
