import numpy as np
import pytest

from skordinal.datasets import load_wine_quality, make_label_probabilities


@pytest.mark.parametrize(
    ("color", "shape", "top"),
    [("red", (1599, 11), 8), ("white", (4898, 11), 9), ("both", (6497, 12), 9)],
)
def test_wine_has_the_published_size_and_grades(color, shape, top):
    wine = load_wine_quality(color)
    assert wine.data.shape == shape
    assert len(wine.feature_names) == shape[1]
    assert wine.target_names.tolist() == list(range(3, top + 1))
    assert "Cortez" in wine.DESCR


def test_wine_frame_holds_the_same_values():
    wine = load_wine_quality("both", as_frame=True)
    X, y = load_wine_quality("both", return_X_y=True)
    np.testing.assert_array_equal(wine.frame, np.column_stack([X, y]))
    assert wine.frame.loc[0, ["alcohol", "is_red", "quality"]].tolist() == [9.4, 1, 5]
    assert wine.data["is_red"].sum() == 1599


def test_unknown_color_is_named():
    with pytest.raises(ValueError, match=r"color.*'rose'"):
        load_wine_quality("rose")


@pytest.mark.parametrize("n_stored", [None, 10])
def test_labels_follow_their_long_tailed_probabilities(n_stored):
    Y, P = make_label_probabilities(20_000, 30, n_stored=n_stored, random_state=0)
    observed, expected = (np.ravel(M.sum(axis=0)) for M in (Y, P))
    assert np.all(np.abs(observed - expected) < 4 * np.sqrt(expected))
    assert expected[0] > 3 * expected[-1]
