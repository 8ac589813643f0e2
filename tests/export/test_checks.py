"""A graph decides as ``predict`` does, or its run fails, or its export is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

from benchmarks.onnx_cases import session_of
from skordinal import DecisionRule, OrdinalDecompositionClassifier
from skordinal.export import to_onnx
from tests.export.models import (
    FOREST,
    TARGETS,
    X_NEW,
    X,
    assert_same,
    frame_of,
    tuned,
    with_gaps,
)

Y = TARGETS["binary"]


@pytest.mark.parametrize("share_in_fit", [0, 0.02])
@pytest.mark.parametrize(
    ("base", "target"),
    [
        (RandomForestClassifier(**FOREST), "graded"),
        (RandomForestClassifier(**FOREST), "tags"),
        (make_pipeline(StandardScaler(), ExtraTreesRegressor(**FOREST)), "graded"),
        (OneVsRestClassifier(RandomForestClassifier(**FOREST)), "tags"),
        (HistGradientBoostingClassifier(max_iter=5), "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_missing_values_go_where_the_trees_send_them(base, target, share_in_fit):
    features = with_gaps(X, share_in_fit)
    model = tuned(base, target).fit(features, TARGETS[target])
    assert_same(model, features, with_gaps(X_NEW, 0.2))


@pytest.mark.parametrize("is_held", [False, True])
def test_a_tree_that_asks_whether_a_value_is_missing_exports(is_held):
    features = np.where(Y[:, None], np.nan, X[:, :1])
    tree = DecisionTreeClassifier(max_depth=2)
    assert np.isinf(tree.fit(features, Y).tree_.threshold).any()
    base = CalibratedClassifierCV(clone(tree), cv=2) if is_held else tree
    assert_same(tuned(base).fit(features, Y), features, features)


def test_a_run_fails_on_missing_values_that_the_model_refuses():
    imputed = make_column_transformer((SimpleImputer(), [0]), remainder="passthrough")
    base = make_pipeline(imputed, GradientBoostingClassifier(**FOREST))
    model = tuned(base, randomize=False).fit(X, Y)
    assert_same(model, X, np.c_[with_gaps(X_NEW[:, 0], 0.3), X_NEW[:, 1:]])
    with pytest.raises(Exception, match="GradientBoostingClassifier must hold no NaN"):
        session_of(to_onnx(model, X)).run(None, {"X": with_gaps(X_NEW, 0.3)})


def test_a_step_that_is_wrong_only_on_missing_values_fails_on_them(monkeypatch):
    monkeypatch.setattr("skordinal.export._steps.route_missing_values", lambda *_: None)
    model = tuned(RandomForestClassifier(**FOREST), randomize=False).fit(X, Y)
    assert_same(model, X, X_NEW)
    with pytest.raises(Exception, match="RandomForestClassifier must hold no NaN"):
        session_of(to_onnx(model, X)).run(None, {"X": with_gaps(X_NEW, 0.1)})

    # Missing values anywhere in X show that they are expected, even in unchecked rows.
    many = np.tile(X, (10, 1))
    many[1] = np.nan
    for sample in many, pd.DataFrame(many), pl.DataFrame(many):
        with pytest.raises(ValueError, match="cannot express RandomForestClassifier"):
            to_onnx(model, sample)


def test_one_wrong_row_in_hundreds_is_enough_to_refuse_a_step():
    model = tuned(Ridge()).fit(X, Y)
    predict = model.estimator_.predict
    model.estimator_.predict = lambda rows: predict(rows) + (rows[:, 0] > 2.2)
    assert 1 <= (X[:, 0] > 2.2).sum() <= 3
    with pytest.raises(ValueError, match="cannot express Ridge"):
        to_onnx(model, X)


def test_a_small_error_that_a_later_step_magnifies_is_traced_to_its_step():
    features = X + np.array([1e4, 0, 0, 0])
    first = StandardScaler(with_mean=False, with_std=False)
    steps = first, StandardScaler(), tuned(LogisticRegression())
    model = make_pipeline(*steps).fit(features, Y)
    model.steps[0] = "shift", RobustScaler(with_scaling=False).fit(np.zeros((2, 4)))
    model[0].transform = lambda rows: rows + np.array([1, 0, 0, 0])
    with pytest.raises(ValueError, match=r"express RobustScaler.*more than rounding"):
        to_onnx(model, features)


def test_a_step_that_gives_a_dict_of_outputs_is_refused_with_a_cure():
    by_name = FunctionTransformer(lambda rows: {"a": rows[:, 0], "b": rows[:, 1]})
    model = make_pipeline(by_name, DecisionRule(response="score")).fit(X, Y)
    with pytest.raises(ValueError, match="Export the rule alone"):
        to_onnx(model, X)


def test_an_own_model_that_was_changed_is_refused():
    class Reversed(OrdinalDecompositionClassifier):
        def _probabilities(self, X):
            return super()._probabilities(X)[:, ::-1]

    with pytest.raises(ValueError, match="cannot express Reversed"):
        to_onnx(Reversed(LogisticRegression()).fit(X, Y), X)


def test_many_rows_that_rounding_takes_across_a_split_are_refused_with_a_cure():
    levels = 1 + np.arange(300)[:, None] % 2 * 1e-10
    y = np.arange(300) % 2
    booster = HistGradientBoostingClassifier(max_iter=5)
    with pytest.raises(ValueError, match=r"within float32 rounding.*StandardScaler"):
        to_onnx(tuned(booster).fit(levels, y), levels)
    scaled = tuned(make_pipeline(StandardScaler(), booster))
    assert_same(scaled.fit(levels, y), levels, levels)


@pytest.mark.parametrize("dtype", [int, float])
def test_a_date_as_a_number_is_refused_by_name_and_the_cure_works(dtype):
    day = np.arange(len(X)) % 28
    frame = pd.DataFrame({"size": X[:, 0], "day": (20240101 + day).astype(dtype)})
    y = day % 2
    booster = HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=2)
    with pytest.raises(ValueError, match=r"columns \['day'\].*StandardScaler"):
        to_onnx(tuned(booster).fit(frame, y), frame)
    scaled = tuned(make_pipeline(StandardScaler(), booster))
    assert_same(scaled.fit(frame, y), frame, frame)


@pytest.mark.parametrize(
    "base",
    [
        make_pipeline(Ridge()),
        make_pipeline(ExtraTreesRegressor(**FOREST)),
        make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=5)),
    ],
    ids=["no trees", "trees in float32", "scaled already"],
)
def test_a_large_column_is_not_blamed_where_no_split_loses_its_digits(base):
    features = np.c_[X, 20240101 + np.arange(len(X)) % 28]
    model = tuned(base).fit(features, Y)
    last = model.estimator_[-1]
    predict = last.predict
    last.predict = lambda rows: predict(rows) + (rows[:, 0] > 1)
    with pytest.raises(ValueError, match=f"cannot express {type(last).__name__}"):
        to_onnx(model, features)


def test_a_large_column_is_not_blamed_for_a_wrong_step_before_the_booster():
    features = np.c_[X, 20240101 + np.arange(len(X)) % 28]
    scaler = RobustScaler(with_centering=False)
    model = make_pipeline(scaler, tuned(HistGradientBoostingClassifier(max_iter=5)))
    model.fit(features, Y)
    scaler.transform = lambda rows: rows + 1
    with pytest.raises(ValueError, match="cannot express RobustScaler"):
        to_onnx(model, features)


@pytest.mark.parametrize("shift", [0.5, 9])
@pytest.mark.parametrize(
    "settings",
    [
        {"handle_unknown": "ignore"},
        {"handle_unknown": "ignore", "drop": "first", "max_categories": 3},
        {"handle_unknown": "infrequent_if_exist", "max_categories": 3},
        {"handle_unknown": "infrequent_if_exist", "drop": "if_binary"},
    ],
)
@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_new_categories_are_encoded_as_in_python(settings, shift):
    codes = np.column_stack([X[:, :2].round(), X[:, 2] > 0])
    model = tuned(make_pipeline(OneHotEncoder(**settings), LogisticRegression()))
    new = codes.copy()
    new[::2, 0] += shift
    assert_same(model.fit(codes, Y), codes, new)


def test_a_step_that_converts_wrongly_beyond_the_sample_is_refused():
    if "clip" not in MaxAbsScaler().get_params():
        pytest.skip("This scikit-learn's MaxAbsScaler cannot clip.")
    model = tuned(make_pipeline(MaxAbsScaler(clip=True), LogisticRegression()))
    with pytest.raises(ValueError, match=r"MaxAbsScaler.*rows with new values"):
        to_onnx(model.fit(X, Y), X)


def test_a_text_graph_asks_for_the_locale_that_slim_images_have():
    frame = pd.DataFrame({"text": np.where(Y, "Good thing", "Bad thing")})
    words = make_column_transformer((TfidfVectorizer(), "text"))
    model = make_pipeline(words, OrdinalDecompositionClassifier(LogisticRegression()))
    nodes = to_onnx(model.fit(frame, Y), frame).graph.node
    locales = [a.s for node in nodes for a in node.attribute if a.name == "locale"]
    assert locales == [b"C.UTF-8"]


def test_splits_on_categories_are_refused_with_a_cure():
    frame = frame_of(X)
    booster = HistGradientBoostingClassifier(max_iter=5)
    with pytest.raises(ValueError, match=r"categories of \['colour'\]. Put a Column"):
        to_onnx(tuned(booster).fit(frame, Y), frame)
    one_hot = OneHotEncoder(sparse_output=False), ["colour"]
    encode = make_column_transformer(one_hot, remainder="passthrough")
    model = tuned(make_pipeline(encode, booster)).fit(frame, Y)
    assert_same(model, frame, frame_of(X_NEW))


def reviews(n_rows, seed):
    rng = np.random.default_rng(seed)
    words = ["Good", "good", "bad", "a", "CAFÉ", "café", "naïve", "poor,", "okay!"]
    text = [" ".join(rng.choice(words, 8)) for _ in range(n_rows)]
    frame = pd.DataFrame({"text": text, "income": rng.uniform(5e4, 1e5, n_rows)})
    return frame, frame["text"].str.lower().str.count("good|café") > 3


def text_model(vectorizer):
    columns = make_column_transformer((vectorizer, "text"), ("passthrough", ["income"]))
    columns.set_params(sparse_threshold=0)
    base = make_pipeline(columns, StandardScaler(), LogisticRegression())
    return tuned(base).fit(*reviews(200, seed=0))


@pytest.mark.parametrize("ngram_range", [(1, 1), (1, 2)], ids=str)
def test_text_with_capitals_and_accents_exports_without_an_english_locale(ngram_range):
    model = text_model(TfidfVectorizer(ngram_range=ngram_range))
    assert_same(model, reviews(200, seed=0)[0], reviews(200, seed=1)[0])


def test_a_list_of_texts_is_the_input_x():
    frame, y = reviews(200, seed=0)
    texts = frame["text"].tolist()
    model = tuned(make_pipeline(TfidfVectorizer(), LogisticRegression())).fit(texts, y)
    assert_same(model, texts, np.array(texts, dtype=object))


def test_a_large_column_does_not_hide_a_wrong_step_beside_it():
    model = text_model(TfidfVectorizer(sublinear_tf=True, norm=None))
    with pytest.raises(ValueError, match=r"express TfidfVectorizer.*other values"):
        to_onnx(model, reviews(200, seed=0)[0])


@pytest.mark.parametrize(
    "imputer",
    [
        SimpleImputer(strategy="most_frequent"),
        SimpleImputer(strategy="constant", fill_value="unknown", add_indicator=True),
    ],
    ids=["most_frequent", "constant"],
)
def test_an_imputed_text_column_exports(imputer):
    def with_missing_text(values):
        frame = frame_of(values).astype({"colour": object})
        frame.loc[values[:, 1] > 0.5, "colour"] = np.nan
        return frame

    text = make_pipeline(imputer, OneHotEncoder()), ["colour"]
    numbers = SimpleImputer(add_indicator=True), ["fixed acidity", "rooms"]
    base = make_pipeline(make_column_transformer(text, numbers), LogisticRegression())
    frame = with_missing_text(X)
    assert_same(tuned(base).fit(frame, Y), frame, with_missing_text(X_NEW))


def test_an_imputer_follows_its_marker_and_drops_an_empty_column():
    def marked(values):
        return np.c_[np.where(values > 1, -9.0, values), np.full(len(values), -9.0)]

    base = make_pipeline(SimpleImputer(missing_values=-9), Ridge())
    assert_same(tuned(base).fit(marked(X), Y), marked(X), marked(X_NEW))


@pytest.mark.parametrize(
    "selection",
    [slice("b", "c"), slice(1, 3), [-3, 2], [False, True, True, False], ["c", "b"]],
    ids=str,
)
def test_a_column_transformer_selects_and_weighs_as_it_does_in_python(selection):
    frame = pd.DataFrame(X, columns=list("abcd"))
    columns = ColumnTransformer(
        [("scaled", StandardScaler(), selection), ("dropped", "drop", ["d"])],
        remainder="passthrough",
        transformer_weights={"scaled": 3},
    )
    model = tuned(make_pipeline(columns, Ridge())).fit(frame, Y)
    assert_same(model, frame.iloc[:, ::-1], pd.DataFrame(X_NEW, columns=list("abcd")))


@pytest.mark.parametrize(
    "container",
    [pl.DataFrame, pd.DataFrame, sp.csr_array, np.ndarray.tolist],
    ids=["polars", "pandas", "sparse", "list"],
)
def test_a_sample_may_come_in_any_container(container):
    sample = container(X)
    model = tuned(RandomForestClassifier(**FOREST), randomize=False).fit(sample, Y)
    session = session_of(to_onnx(model, sample))
    inputs = [each.name for each in session.get_inputs()]
    feeds = dict(zip(inputs, np.hsplit(X_NEW, len(inputs)), strict=True))
    expected = model.predict(container(X_NEW))
    np.testing.assert_array_equal(session.run(None, feeds)[0], expected)


def colours(n_rows, missing):
    """Return a frame whose text tells the class, and is missing in some rows."""
    y = np.arange(n_rows) % 3 == 0
    colour = pd.Series(np.where(y, "red", "blue"), dtype=object)
    colour[missing] = np.nan
    noise = np.random.default_rng(0).normal(size=n_rows)
    return pd.DataFrame({"colour": colour, "size": noise}), y


def served(graph, frame):
    feeds = {"colour": frame[["colour"]].to_numpy().astype(str).astype(object)}
    return session_of(graph).run(None, feeds | {"size": frame[["size"]].to_numpy()})[0]


def behind(encoder, model):
    encode = make_column_transformer((encoder, ["colour"]), remainder="passthrough")
    return tuned(make_pipeline(encode, model), randomize=False)


@pytest.mark.parametrize(
    "encoder",
    [
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
        OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=7, min_frequency=9
        ),
        make_pipeline(
            SimpleImputer(missing_values=pd.NA, strategy="constant", fill_value="red"),
            OneHotEncoder(handle_unknown="ignore"),
        ),
    ],
    ids=["unknown as -1", "unknown as NaN", "rare", "pandas' marker"],
)
def test_text_that_is_missing_in_a_few_rows_or_unknown_decides_alike(encoder):
    frame, y = colours(5000, missing=[3, 6, 9, 12])
    booster = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=1)
    model = behind(encoder, booster).fit(frame, y)
    rows, _ = colours(60, missing=np.arange(20))
    rows.loc[50:, "colour"] = "green"
    assert (served(to_onnx(model, frame), rows) == model.predict(rows)).all()


def test_a_step_that_gives_text_is_checked_too():
    frame, y = colours(90, missing=[])
    imputer = SimpleImputer(strategy="most_frequent")
    model = behind(make_pipeline(imputer, OneHotEncoder()), Ridge()).fit(frame, y)
    fitted = model.estimator_[0].transformers_[0][1][0]
    fitted.transform = lambda rows: np.full((len(rows), 1), "red", dtype=object)
    with pytest.raises(ValueError, match="cannot express SimpleImputer"):
        to_onnx(model, frame)


def test_a_run_fails_on_a_category_that_the_encoder_refuses():
    frame, y = colours(90, missing=[])
    graph = to_onnx(behind(OrdinalEncoder(), Ridge()).fit(frame, y), frame)
    with pytest.raises(Exception, match="OrdinalEncoder must know each category"):
        served(graph, frame.assign(colour="green"))


def test_numbers_may_be_categories_too():
    levels = np.where(X > 1.5, np.nan, X.round().clip(-1, 1))
    encoder = OrdinalEncoder(encoded_missing_value=9)
    assert_same(tuned(make_pipeline(encoder, Ridge())).fit(levels, Y), levels, levels)


def test_booleans_with_blanks_are_imputed():
    flags = pd.DataFrame({"flag": np.where(X[:, 3] > 1, np.nan, (~Y).astype(object))})
    imputer = SimpleImputer(strategy="constant", fill_value=False)
    model = tuned(make_pipeline(imputer, Ridge()), randomize=False).fit(flags, Y)
    session = session_of(to_onnx(model, flags))
    (found,) = session.run(None, {"flag": flags.to_numpy().astype(float)})
    assert (found == model.predict(flags)).all()


def test_one_imputer_for_text_and_numbers_is_refused_with_a_cure():
    frame, y = colours(90, missing=[1])
    frame["size"] = np.arange(90) % 2
    base = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(), Ridge()
    )
    with pytest.raises(ValueError, match="its own imputer"):
        to_onnx(tuned(base).fit(frame, y), frame)
