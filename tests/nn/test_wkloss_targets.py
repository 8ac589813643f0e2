"""WKLoss on several targets."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import cohen_kappa_score
from torch.nn.functional import one_hot
from torch.testing import assert_close

from skordinal.nn import WKLoss


def traits():
    """Return logits of 4 classes for 3 traits of 20 rows, and their true classes."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(20, 4, 3, generator=generator, dtype=torch.float64)
    return logits.requires_grad_(), torch.randint(4, (20, 3), generator=generator)


def test_hard_predictions_give_one_minus_the_mean_of_the_kappas():
    logits, target = traits()
    predicted = logits.argmax(1)
    kappas = [
        cohen_kappa_score(true, given, weights="quadratic", labels=range(4))
        for true, given in zip(target.T, predicted.T, strict=True)
    ]
    loss = WKLoss(per_target=True)(one_hot(predicted).mT.double(), target)
    assert loss.item() == pytest.approx(1 - np.mean(kappas))


def test_a_constant_guess_for_each_trait_is_at_chance_unless_they_are_pooled():
    target = torch.tensor([[0, 3], [1, 4], [0, 4], [1, 3]])
    guess = one_hot(torch.tensor([[0, 4]] * 4)).mT.float()
    assert WKLoss(per_target=True)(guess, target).item() == pytest.approx(1)
    # The mean squared error is 0.5, and by chance it is (0 + 1 + 9 + 16) / 4.
    assert WKLoss()(guess, target).item() == pytest.approx(0.5 / 6.5)


@pytest.mark.parametrize("kind", ["indices", "ignored", "soft"])
@pytest.mark.parametrize("weights_shape", [None, (20,), (20, 3)])
def test_the_value_and_gradient_are_the_means_of_each_targets(kind, weights_shape):
    logits, target = traits()
    if kind == "ignored":
        target[:5, 0] = target[:, 2] = -100
    elif kind == "soft":
        target = logits.detach().roll(1, 0).softmax(1)
    weights = None
    by_target = [None] * 3
    if weights_shape is not None:
        weights = torch.tensor(np.random.default_rng(0).integers(3, size=weights_shape))
        by_target = weights.reshape(20, -1).expand(20, 3).T
    settings = {"use_logits": True, "use_logarithm": True, "ce_weight": 0.3}
    single = WKLoss(weight=[1, 2, 3, 4], **settings)
    losses = [single(logits[..., t], target[..., t], by_target[t]) for t in range(3)]
    expected = sum(losses[:2]) / 2 if kind == "ignored" else sum(losses) / 3
    loss = WKLoss(weight=[1, 2, 3, 4], per_target=True, **settings)
    value = loss(logits, target, weights)
    assert_close(value, expected)
    assert_close(*(torch.autograd.grad(total, logits) for total in (value, expected)))


def test_a_table_is_one_target_and_an_image_is_refused():
    logits, target = traits()
    loss = WKLoss(use_logits=True, per_target=True)
    table = logits[..., 0], target[:, 0]
    assert loss(*table) == WKLoss(use_logits=True)(*table)
    with pytest.raises(ValueError, match=r"\(N, J, T\) .* got \(20, 4, 3, 1\)"):
        loss(logits[..., None], target[..., None])


def test_it_compiles_to_one_graph_and_survives_a_pickle():
    loss = WKLoss(use_logits=True, per_target=True)
    loaded = pickle.loads(pickle.dumps(loss))
    compiled = torch.compile(loaded, backend="eager", fullgraph=True)
    assert_close(compiled(*traits()), loss(*traits()))


@pytest.mark.parametrize("use_logarithm", [False, True])
def test_a_target_with_no_label_is_left_out_of_the_mean(use_logarithm):
    logits = torch.arange(96.0).sin().reshape(16, 3, 2).requires_grad_()
    target = torch.arange(32).reshape(16, 2) % 3
    target[:, 1] = -100
    loss = WKLoss(3, use_logits=True, use_logarithm=use_logarithm, per_target=True)
    found = loss(logits, target)
    torch.testing.assert_close(found, loss(logits[:, :, 0], target[:, 0]))
    found.backward()
    assert logits.grad[:, :, 0].any()
    assert not logits.grad[:, :, 1].any()
