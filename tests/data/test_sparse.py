import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal._data._validation import as_indicator
from skordinal.metrics import get_metric

rng = np.random.default_rng(0)
PROBA = rng.random((30, 4))
Y = (rng.random((30, 4)) < PROBA).astype(int)
FORMATS = ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"]


def put(part, at, value):
    return lambda matrix: getattr(matrix, part).__setitem__(at, value)


def change(part, edit):
    return lambda matrix: setattr(matrix, part, edit(getattr(matrix, part)))


COMPRESSED = {
    "negative index": put("indices", 0, -1),
    "index past the end": put("indices", -1, 30),
    "falling indptr": put("indptr", 1, 10**6),
    "indptr past the end": put("indptr", -1, 10**6),
    "indptr from 1": put("indptr", 0, 1),
    "short indptr": change("indptr", lambda a: a[:-1]),
    "short data": change("data", lambda a: a[:-1]),
    "float indices": change("indices", lambda a: a + 0.5),
}
FAULTS = {
    f"{form} {name}": edit for form in FORMATS[:3] for name, edit in COMPRESSED.items()
} | {
    "coo negative index": put("col", 0, -1),
    "coo index past the end": put("row", 0, 30),
    "coo short data": change("data", lambda a: a[:-1]),
    "dia short offsets": change("offsets", lambda a: a[:-1]),
    "dia repeated offsets": change("offsets", np.zeros_like),
    "lil index past the end": lambda matrix: matrix.rows[0].__setitem__(0, 4),
    "lil long row": lambda matrix: matrix.rows[0].append(3),
    "dok index past the end": lambda matrix: matrix._dict.update({(0, 4): 1}),
}


@pytest.fixture(scope="module")
def rule():
    return DecisionRule().fit(PROBA, Y)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_matrix_is_refused_wherever_it_is_passed(rule, fault):
    bad = sp.csr_array(Y).asformat(fault[:3])
    FAULTS[fault](bad)
    model = FrankWolfeMetricClassifier(OneVsRestClassifier(LogisticRegression()))
    for call in [
        lambda: get_metric("f1_macro")(bad, Y),
        lambda: get_metric("f1_macro")(Y, bad),
        lambda: DecisionRule().fit(PROBA, bad),
        lambda: rule.score(PROBA, bad),
        lambda: rule.predict(bad),
        lambda: model.fit(PROBA, bad),
        lambda: model.fit(bad, Y),
    ]:
        with pytest.raises(ValueError, match=f"malformed {fault[:3].upper()} matrix"):
            call()


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("values", [Y, 0 * Y], ids=["some", "none"])
def test_a_sound_matrix_is_read_in_any_format(form, values):
    matrix = sp.csr_matrix(values).asformat(form)
    assert_array_equal(as_indicator(matrix).toarray(), values)


def test_indices_that_were_edited_are_sorted_again_in_a_copy():
    matrix = sp.csr_array([[1, 1, 0]])
    assert matrix.has_canonical_format
    matrix.indices[0] = 2
    assert as_indicator(matrix).indices.tolist() == [1, 2]
    assert matrix.indices.tolist() == [2, 1]
