import numpy as np
import pytest
import torch

from skordinal._data import _containers
from skordinal._rules import _public
from skordinal._streaming import _counting, _streamed
from skordinal.datasets import make_label_probabilities
from skordinal.frank_wolfe import find_classifier_using_fw
from tests.reference import macro_f1, same_rule

Y, P = make_label_probabilities(2000, 9, random_state=0)
# Sixteenths tie often, and are exact in every float dtype.
P = np.round(P * 16) / 16
WEIGHTS = np.random.default_rng(0).random(2000)
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def find(y_true, y_proba, k=2, **options):
    return find_classifier_using_fw(
        y_true, y_proba, macro_f1, k, 4, "top", alpha_search_algo="brent", **options
    )


@pytest.fixture(
    params=["kernels", "torch operations", pytest.param("cuda", marks=NO_GPU)]
)
def device(request, monkeypatch):
    if request.param == "torch operations":
        for module in (_containers, _counting, _public):
            monkeypatch.setattr(module, "on_accelerator", torch.is_tensor)
        monkeypatch.setattr(_streamed, "BLOCK_ENTRIES", 5000)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.mark.parametrize("k", [0, 1, 3, (0, 2), (1, None), (2, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_give_numpys_result_on_their_device(device, dtype, k):
    p = torch.tensor(P, dtype=dtype, device=device, requires_grad=True)
    weights = torch.tensor(WEIGHTS, device=device)
    expected = find(Y, P, k, sample_weight=WEIGHTS)
    for y in (Y, torch.tensor(Y, device=device).long()):
        assert same_rule(find(y, p, k, sample_weight=weights), expected)
    predicted = expected.predict(p, seed=0)
    assert (predicted.dtype, predicted.device) == (dtype, p.device)
    np.testing.assert_array_equal(predicted.cpu().float(), expected.predict(P, seed=0))
    assert expected.predict(p, dtype=torch.int8).dtype == torch.int8


def test_bad_values_are_named(device):
    y, p = torch.tensor(Y, device=device), torch.tensor(P, device=device)
    with pytest.raises(ValueError, match=r"y_proba .* got NaN"):
        find(y, p * torch.nan)
    with pytest.raises(ValueError, match=r"y_true .* got 2"):
        find(2 * y, p)


def test_a_cpu_tensor_is_not_copied():
    assert np.shares_memory(_containers.as_matrix(torch.from_numpy(P), "y_proba"), P)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_tensors_come_back_sparse(layout):
    p, expected = torch.tensor(P).to_sparse(layout=layout), find(Y, P)
    assert same_rule(find(Y, p), expected)
    predicted = expected.predict(p, seed=0)
    assert predicted.layout == layout
    np.testing.assert_array_equal(predicted.to_dense(), expected.predict(P, seed=0))
