import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from classpull import pairs
from classpull.networks import regressors
from classpull.pairs import Pairing, fold_block, merge

class_sizes = st.lists(st.integers(1, 9), min_size=1, max_size=5)


def shuffled_labels(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def closed_fold(latents, labels):
    means = np.stack([latents[labels == label].mean(0) for label in range(labels.max() + 1)])
    return pairs.closed_fold(latents, labels, means, np.bincount(labels))


def algorithm_1(labels):
    return [(i, j) for i, a in enumerate(labels) for j, b in enumerate(labels) if a == b and i != j]


def blocks_of(pairing):
    return [pairing.block(index) for index in range(pairing.n_blocks)]


def streamed(pairing):
    return [(i, j) for block in blocks_of(pairing) for i, partners in zip(*block, strict=True) for j in partners]


def stream_fold(pairing, latents):
    folds = (fold_block(block, torch.from_numpy(latents)) for block in reversed(blocks_of(pairing)))
    return merge(folds, len(latents))


@given(class_sizes, st.integers(1, 40))
def test_the_stream_yields_each_ordered_pair_once_and_folds_to_the_closed_form(sizes, block_size):
    labels = shuffled_labels(sizes)
    latents = np.random.default_rng(1).normal(size=(len(labels), 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "PAIRS_PER_BLOCK", block_size)
        pairing = Pairing.of(labels, None, 0)
        found, fold = streamed(pairing), stream_fold(pairing, latents)
    assert sorted(found) == algorithm_1(labels)
    assert pairs.count_pairs(np.array(sizes), None) == len(algorithm_1(labels))
    for ours, closed in zip(fold, closed_fold(latents, labels), strict=True):
        np.testing.assert_allclose(ours, closed, atol=1e-12)


@given(class_sizes, st.integers(1, 6))
def test_sampled_partners_are_distinct_others_of_the_same_class(sizes, partners):
    labels = shuffled_labels(sizes)
    found = streamed(Pairing.of(labels, partners, 0))
    assert len(set(found)) == len(found) == sum(size * min(size - 1, partners) for size in sizes)
    assert set(found) <= set(algorithm_1(labels))


@pytest.mark.parametrize("partners", [None, 2])
def test_the_folds_gradient_equals_that_of_the_literal_pairs(partners):
    labels = shuffled_labels([7, 1, 3, 12])
    latents = np.random.default_rng(1).normal(size=(len(labels), 4))
    pairing = Pairing.of(labels, partners, 0)
    network = regressors.Regressors.initial(range(4), 4, seed=0).mapped(lambda part: part.double().requires_grad_())
    parameters = list(network.tensors().values())

    rows, others = (torch.from_numpy(latents[list(side)]) for side in zip(*streamed(pairing), strict=True))
    hidden, bias, output, offset = parameters
    predicted = ((torch.einsum("nl,sul->nsu", rows, hidden) + bias).relu() * output).sum(2) + offset
    literal = torch.autograd.grad((predicted - others).square().sum() / len(labels), parameters)

    fold = stream_fold(pairing, latents)
    with torch.no_grad():
        tables = (torch.from_numpy(table).double() for table in (latents, fold.targets.T, fold.counts))
        _, folded = regressors.gradients(parameters, *tables)
        torch.testing.assert_close(network(rows), predicted)
    torch.testing.assert_close(folded, list(literal), atol=1e-11, rtol=1e-11)


def test_a_row_alone_in_its_class_is_its_own_target():
    fold = closed_fold(np.array([[0.0], [2.0], [7.0], [9.0]]), np.array([0, 0, 1, 0]))
    assert fold.targets.ravel().tolist() == pytest.approx([5.5, 4.5, 7.0, 1.0])
    assert fold.counts.tolist() == [2, 2, 0, 2]


def test_all_of_mnist_has_the_stated_number_of_pairs():
    sizes = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]
    assert pairs.count_pairs(np.array(sizes), None) == 360_977_374
