"""A scikit-learn classifier around a skorch net, for ordered classes."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from skordinal._data._containers import is_a, is_sparse, n_rows_of
from skordinal._data._interrupts import atomic_fit
from skordinal._data._messages import warn
from skordinal._data._names import is_unnamed, order_by_name
from skordinal._data._splits import SplitsRowsMixin, split_rows
from skordinal._data._target import (
    MostProbableClassMixin,
    Target,
    one_hot,
)
from skordinal._data._types import Data, Foreign, Indices, Plain, Seed
from skordinal._data._validation import (
    as_groups,
    as_training_labels,
    as_weights,
    check_one_column,
    check_option,
    check_parameter,
    check_same_length,
    check_switch,
)
from skordinal._hashing._equal_rows import copies_as_groups, number_equal_rows
from skordinal._stored import Stored
from skordinal.metrics import get_metric
from skordinal.nn._cumulative_link import LINKS
from skordinal.nn._data import mean_and_scale
from skordinal.nn._inputs import (
    TABLE_LAYOUT,
    labels_in,
    load_rows,
    read_inputs,
)
from skordinal.nn._network import (
    add_head,
    is_linear,
    make_body,
    make_criterion,
    needs_order,
    output_width,
    takes_ids,
)
from skordinal.nn._training import (
    CallbackEntry,
    Encoding,
    LabelledRows,
    device_error,
    load_net,
    on_cpu,
    save_net,
    seed_torch,
    train,
    without_autocast,
)
from skordinal.nn._wkloss import WKLoss

_HEADS = ["auto", "softmax", "cumulative"]
# Parameters whose own arguments can be set as owner__name.
_NESTED_PARAMETERS = ("module", "criterion", "optimizer")
# Parameters that may be None: their type otherwise, and what an error asks for.
_OPTIONAL_KINDS: dict[str, tuple[Foreign, str]] = {
    "module": (Callable, "None, a torch module or its class"),
    "criterion": (Callable, "None, a torch module or its class"),
    "optimizer": (Callable, "None or a class such as torch.optim.SGD"),
    "module_params": (Mapping, "None or a dict"),
    "criterion_params": (Mapping, "None or a dict"),
    "optimizer_params": (Mapping, "None or a dict"),
    "callbacks": (list | tuple, "None or a list of skorch callbacks"),
}
# Parameters that rebuilding a stored net does not need, and that may not be plain data.
_FIT_ONLY_PARAMETERS = ("callbacks", "classes", "random_state")

# Fewer rows than this leave under 20 to stop on and to fit a temperature to. They all
# train a plain network, without dropout.
_MIN_REGULARIZED_ROWS = 200
_VALIDATION_FRACTION = 0.1
# Rates from 0.1 to 0.3 did equally well on tables, and 0.3 did best on embeddings.
_DROPOUT = 0.3
# On a single row, kappa is the same for every network.
_MIN_ROWS = 2


class OrdinalNetClassifier(
    SplitsRowsMixin, Stored, MostProbableClassMixin, ClassifierMixin, BaseEstimator
):
    """Neural network for ordered classes, trained on weighted kappa by default.

    It encodes the labels, standardises and casts the features, shuffles the rows, and
    trains a body and a head through skorch, with AdamW by default.

    From 200 rows on, it sets a tenth of them aside. On those it chooses the epoch to
    keep, and fits a temperature that calibrates ``predict_proba`` and changes no
    prediction. ``predict_proba`` returns float32.

    Parameters
    ----------
    module : torch.nn.Module class or instance, default=None
        The body, from a batch of rows to features of shape (n_rows, width). The head
        is added on top, so it should not end in a softmax. A batch is float32, or
        int64 for integers that the body looks up, or a dict's arrays as keyword
        arguments. A class receives ``module_params``, and ``n_features`` if it has an
        argument of that name. An instance is copied, and training starts from its
        weights. By default, a ReLU network with ``hidden_layer_sizes``, and with a
        dropout of 0.3 from 200 rows on.
    hidden_layer_sizes : sequence of int, default=(100,)
        The widths of the default body; ``()`` gives a linear model. Unused with a
        ``module``.
    head : {"auto", "softmax", "cumulative"}, default="auto"
        One logit per class, or one score cut by ordered thresholds
        (:class:`CumulativeLink`). ``"auto"`` is cumulative for the default hidden
        layers on linear or quadratic kappa from 200 rows on, and otherwise softmax.
    link : {"logit", "probit", "cloglog"}, default="logit"
        The link of the cumulative head.
    criterion : torch.nn.Module class or instance, default=None
        The loss; by default :class:`WKLoss`, which as a class gets ``ce_weight=0.1``
        unless you name another. It is called with log-probabilities, which are valid
        logits, and class indices, so its ``use_logits`` is switched on if it has one.
        A class receives ``criterion_params``, and ``num_classes`` if it has an
        argument of that name.
    classes : array-like, default=None
        The scale, lowest first, unused grades included. By default the categories of
        an ordered Categorical, or else the sorted labels. Three or more strings with
        no order are taken as unordered, under Cohen's plain kappa, with a warning.
    module_params : dict, default=None
        Arguments of ``module``. Set or search one as ``module__name``.
    criterion_params : dict, default=None
        Arguments of ``criterion``, or of the default one. Set or search one as
        ``criterion__name``.
    standardize : bool, default=True
        Whether to give each feature mean 0 and variance 1, a batch at a time. Turn
        it off for features that share a scale, such as tf-idf. An array of more than
        two axes gets one mean and one variance. Token ids and dicts are left alone.
    learning_rate : float or "auto", default="auto"
        The optimizer's step size. ``"auto"`` suits Adam and its variants. It is 0.003,
        or 0.03 for a linear model. For a ``module`` with more than 100,000 trainable
        parameters it is ``0.003 * sqrt(100_000 / n_parameters)``. The thresholds of
        the cumulative head take ten times as much.
    weight_decay : float, default=0.01
        The optimizer's weight decay, if it has an argument of that name. Thresholds are
        exempt.
    batch_size : int, default=128
        The most rows in a training batch. Batches are made nearly equal in size.
    max_epochs : int, default=50
        The number of passes over the rows, unless training stops early. A few hundred
        rows make few steps a pass, and may need more.
    early_stopping : bool or "auto", default="auto"
        Whether to stop when the validation loss stalls, and keep the best weights.
        ``"auto"`` stops if there are validation rows, unless a callback chooses the
        epoch. It sets some aside from 200 rows on, except for a linear model on
        another loss than kappa. False sets none aside, and so fits no temperature.
    validation_fraction : float, default=None
        The share of rows that are set aside for early stopping, the temperature and
        callbacks: some of each class, or whole ``groups``. By default 0.1, if
        ``early_stopping`` needs any. Unused if ``fit`` gets ``X_val``.
    n_iter_no_change : int, default=10
        How many epochs without a fall of 0.003 in the validation loss stop training.
    callbacks : list of skorch callbacks, default=None
        They run on copies, found in ``net_.callbacks_``, and see class indices.
    device : str or torch.device, default="cpu"
        Where to train and predict.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=None
        Seeds the initial weights, dropout, shuffling and the validation split.
        torch's global generator is left as it was.
    optimizer : torch.optim.Optimizer class, default=None
        By default ``torch.optim.AdamW``. It receives ``learning_rate`` as ``lr``,
        ``weight_decay`` and ``optimizer_params``.
    optimizer_params : dict, default=None
        Arguments of ``optimizer``, or of the default one. Set or search one as
        ``optimizer__name``. An ``lr`` or a ``weight_decay`` here takes precedence.
    time_ordered : bool, default=False
        Whether the rows are sorted by time, so that every split must test on later rows
        than it trains on.

    Attributes
    ----------
    scale_ : ndarray of shape (n_classes,)
        The classes, lowest first. The columns of ``net_`` follow it.
    classes_ : ndarray of shape (n_classes,)
        The sorted classes, which the columns of ``predict_proba`` follow.
    net_ : skorch.NeuralNetClassifier
        The trained net, with its ``history``. Its ``module_`` has the layers ``body``,
        ``linear``, ``link`` and ``temperature``, and takes standardised features.
    mean_ : ndarray of shape (n_features,), or (1,) unless X is a table
        What is subtracted from each feature.
    std_ : ndarray of the same shape
        What each feature is then divided by.
    n_iter_ : int
        The number of epochs run.
    n_features_in_ : int
        The length of X's second axis in ``fit``. A dict has none.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had names that are all strings.

    See Also
    --------
    WKLoss : The default criterion.
    CumulativeLink : The cumulative head's last layer.

    Examples
    --------
    >>> import numpy as np
    >>> from skordinal.nn import OrdinalNetClassifier
    >>> X = np.linspace(0, 300, 300).reshape(-1, 1)
    >>> y = np.repeat(["low", "mid", "high"], 100)
    >>> model = OrdinalNetClassifier(classes=["low", "mid", "high"], random_state=0)
    >>> model.fit(X, y).predict([[20], [150], [280]]).tolist()
    ['low', 'mid', 'high']
    """

    def __init__(
        self,
        module: Callable[..., object] | None = None,
        *,
        hidden_layer_sizes: Sequence[int] = (100,),
        head: str = "auto",
        link: str = "logit",
        criterion: Callable[..., object] | None = None,
        classes: ArrayLike | None = None,
        module_params: Mapping[str, object] | None = None,
        criterion_params: Mapping[str, object] | None = None,
        standardize: bool = True,
        learning_rate: float | str = "auto",
        weight_decay: float = 0.01,
        batch_size: int = 128,
        max_epochs: int = 50,
        early_stopping: bool | str = "auto",
        validation_fraction: float | None = None,
        n_iter_no_change: int = 10,
        callbacks: Sequence[CallbackEntry] | None = None,
        device: str | torch.device = "cpu",
        verbose: int = 0,
        random_state: Seed = None,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        optimizer_params: Mapping[str, object] | None = None,
        time_ordered: bool = False,
    ) -> None:
        self.module = module
        self.hidden_layer_sizes = hidden_layer_sizes
        self.head = head
        self.link = link
        self.criterion = criterion
        self.classes = classes
        self.module_params = module_params
        self.criterion_params = criterion_params
        self.standardize = standardize
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.verbose = verbose
        self.random_state = random_state
        self.optimizer = optimizer
        self.optimizer_params = optimizer_params
        self.time_ordered = time_ordered

    @atomic_fit
    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        groups: Data = None,
        X_val: Data = None,
        y_val: Data = None,
    ) -> Self:
        """Train a new network.

        Parameters
        ----------
        X : array-like, sparse matrix, dict of arrays or torch Dataset
            Finite numbers, with the rows on the first axis. Anything but a table needs
            a ``module``. A Dataset yields inputs, or pairs of an input and its label.
        y : array-like of shape (n_samples,) or None
            The labels. None takes them from a Dataset's pairs, or from a dict's entry
            ``"labels"`` or ``"label"``, which is never passed to the module.
        sample_weight : array-like of shape (n_samples,), default=None
            How often an epoch visits each row, under any criterion. Whole weights with
            a mean of at most 5 are repeated rows. Any others are relative: they are
            scaled to a mean of 1, and rounded at random in each epoch.
        groups : array-like of shape (n_samples,), default=None
            Which rows are related, such as one patient's visits. The validation split
            keeps each group on one side, and without groups any copies of a row.
        X_val : array-like, sparse matrix, dict of arrays or torch Dataset, default=None
            Rows like those of X, for early stopping, the temperature and callbacks.
            With them, no rows of X are set aside.
        y_val : array-like of shape (n_validation_samples,), default=None
            The labels of ``X_val``, or None as for ``y``.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        params = _check_parameters(self.get_params(deep=False))
        params["seed"] = int(check_random_state(self.random_state).randint(2**31 - 1))
        device = torch.device(params["device"])

        # A dict has no features, so an earlier fit's must not stay.
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
        # A Dataset may draw random numbers as it loads a row.
        with seed_torch(params["seed"], device):
            inputs, self._layout = read_inputs(self, X)
            if y is None:
                y = labels_in(X)
        check_one_column(y)
        labels = as_training_labels(y)
        check_same_length(n_rows_of(inputs), len(labels))
        weights = as_weights(sample_weight, len(labels))
        related = as_groups(groups, len(labels))
        scale = Target.of_classes(y, self.classes)
        if len(scale) < 2:
            raise ValueError(
                f"y must have at least 2 classes, got 1 class: {scale.labels}. Add "
                "rows, or list the whole scale in classes=."
            )
        self._set_classes(scale)
        training = LabelledRows(inputs, scale.codes(labels), weights)
        if weights is not None and not weights.all():
            rows = np.flatnonzero(weights)
            training = training.take(rows)
            related = None if related is None else related[rows]

        with (
            seed_torch(params["seed"], device),
            torch.inference_mode(False),
            torch.enable_grad(),
            without_autocast(device),
        ):
            params = _choose_defaults(params, scale, training)
            network = self._build_network(training, params)
            validation: LabelledRows | None
            if X_val is None and y_val is None:
                training, validation = self._set_aside(training, related, params)
            else:
                validation = self._read_validation_rows(X_val, y_val, scale)
            self.net_ = train(params, network, self._encoding(), training, validation)
        self.n_iter_ = len(self.net_.history)
        # Loading rebuilds the net from these, even if set_params is called meanwhile.
        self._net_params = {
            name: params[name] for name in params if name not in _FIT_ONLY_PARAMETERS
        }
        return self

    def score(self, X: Data, y: Data, sample_weight: ArrayLike | None = None) -> float:
        """Return the quadratic kappa of the predictions, not their accuracy.

        The metric does not follow the criterion, so that a search over criteria
        compares like with like. Unordered labels get Cohen's plain kappa.

        Parameters
        ----------
        X : array-like, sparse matrix, dict of arrays or torch Dataset
            Rows like those of ``fit``.
        y : array-like of shape (n_samples,) or None
            The true labels, or None as in ``fit``. Unless the scale was declared, a
            grade that training never saw takes its sorted place on it.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            1 for perfect agreement and 0 for chance.
        """
        predicted = self.predict(X)
        if y is None:
            y = labels_in(X)
        scale = self._target.including_later(y)
        kappa = get_metric("cohen_kappa" if _is_unordered(scale) else "quadratic_kappa")
        return kappa(y, predicted, classes=scale.classes, sample_weight=sample_weight)

    def get_params(self, deep: bool = True) -> Plain:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add the entries of ``module_params`` as ``module__name``, and
            likewise the criterion's and the optimizer's.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep=deep)
        if not deep:
            return params
        for owner in _NESTED_PARAMETERS:
            entries = params[f"{owner}_params"]
            if isinstance(entries, Mapping):
                params |= {f"{owner}__{key}": value for key, value in entries.items()}
        return params

    def set_params(self, **params: object) -> Self:
        """Set parameters, with nested ones such as ``criterion__ce_weight``.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self : object
            The estimator.
        """
        for owner in _NESTED_PARAMETERS:
            prefix = f"{owner}__"
            holder = f"{owner}_params"
            keys = [key for key in params if key.startswith(prefix)]
            if keys:
                entries = {key.removeprefix(prefix): params.pop(key) for key in keys}
                current = params.get(holder, getattr(self, holder))
                given = current if isinstance(current, Mapping) else {}
                params[holder] = {**given, **entries}
        return super().set_params(**params)

    def _probabilities(self, X: Data) -> NDArray[np.float32]:
        check_is_fitted(self)
        inputs, _ = read_inputs(self, X, self._layout)
        with without_autocast(torch.device(self.net_.device)):
            proba = self.net_.predict_proba(inputs)
        overflowed = np.flatnonzero(~np.isfinite(proba).all(axis=1))
        if len(overflowed):
            raise ValueError(
                f"The network's output is not finite for rows {overflowed[:10]} of X. "
                "Check them for values far outside the training range."
            )
        return proba

    def _set_aside(
        self, rows: LabelledRows, related: Indices | None, params: Plain
    ) -> tuple[LabelledRows, LabelledRows | None]:
        """Return the rows to train on, and those to validate on if there are any."""
        share = params["validation_fraction"]
        if share is None:
            return rows, None
        if related is None and not self.time_ordered:
            truth = one_hot(rows.ranks, len(self.classes_))
            related = copies_as_groups(number_equal_rows(rows.X), truth)
        ((kept, aside),) = split_rows(
            float(share),
            rows.ranks,
            groups=related,
            in_time_order=self.time_ordered,
            seed=params["seed"],
        )
        # The default share may also come from a wrapper, for the rows of a fold.
        is_optional = share == _VALIDATION_FRACTION and self.early_stopping == "auto"
        if is_optional and not _MIN_ROWS <= len(aside) <= len(kept):
            params["validation_fraction"] = None
            return rows, None
        if min(len(kept), len(aside)) < _MIN_ROWS:
            in_groups = "" if related is None else " in whole groups"
            raise ValueError(
                f"validation_fraction={share} holds out {len(aside)} of "
                f"n_samples={len(rows.ranks)} rows{in_groups}, and each side needs "
                f"{_MIN_ROWS}. Change it, pass X_val and y_val, or train without "
                "validation."
            )
        return rows.take(kept), rows.take(aside)

    def _read_validation_rows(
        self, X_val: Data, y_val: Data, scale: Target
    ) -> LabelledRows:
        """Check the user's validation rows, and encode their labels."""
        if X_val is None:
            raise ValueError("y_val needs its rows in X_val, got X_val=None.")
        try:
            inputs, _ = read_inputs(self, X_val, self._layout)
        except ValueError as error:
            raise ValueError(f"X_val must hold rows like X's. {error}") from error
        if y_val is None:
            y_val = labels_in(X_val)
        ranks = scale.codes(y_val, "y_val")
        check_same_length(n_rows_of(inputs), len(ranks), "X_val and y_val")
        if len(ranks) < _MIN_ROWS:
            raise ValueError(f"X_val needs {_MIN_ROWS} rows or more, got {len(ranks)}.")
        return LabelledRows(inputs, ranks)

    def _build_network(self, rows: LabelledRows, params: Plain) -> torch.nn.Sequential:
        """Return an untrained network for these inputs.

        This also sets ``mean_``, ``std_`` and whether the layout holds ids, since
        they depend on the body, and the body has to run before its head can be sized.
        """
        X = rows.X
        layout = self._layout
        if self.module is None and layout != TABLE_LAYOUT:
            raise ValueError(
                "X must be a table of shape (n_samples, n_features) for the default "
                "network. Images, sequences and dicts need a module."
            )
        body = make_body(params, getattr(self, "n_features_in_", None))
        two_rows = np.arange(2) % n_rows_of(X)
        if self.module is not None and not is_sparse(X):
            layout["ids"] = takes_ids(body, load_rows(X, two_rows))
        if self.standardize and layout["keys"] is None and not layout["ids"]:
            self.mean_, self.std_ = mean_and_scale(X, rows.visits)
        else:
            size = self.n_features_in_ if layout == TABLE_LAYOUT else 1
            self.mean_ = np.zeros(size)
            self.std_ = np.ones(size)
        batch, _ = self._encoding().dataset(X)[two_rows]
        width = output_width(body, batch)
        return add_head(body, width, params, len(self.classes_), layout)

    def _chosen_params(self) -> Plain:
        """Return the parameters that give a network of this kind on any rows."""
        chosen = self._net_params
        return {name: chosen[name] for name in ("head", "validation_fraction")}

    def _encoding(self) -> Encoding:
        return Encoding(self._layout, self.mean_, self.std_, len(self.classes_))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _to_state(self, attributes: Plain) -> Plain:
        # skorch would save a nested pickle of its own and torch's internals, which
        # skops cannot audit and a later release may not read.
        if "net_" in attributes:
            attributes["_saved_net"] = save_net(attributes.pop("net_"))
        return {name: on_cpu(value) for name, value in attributes.items()}

    def _from_state(self, state: Plain) -> Plain:
        if "_saved_net" in state:
            n_classes = len(state["classes_"])
            encoding = Encoding(
                state["_layout"], state["mean_"], state["std_"], n_classes
            )
            saved = state.pop("_saved_net")
            params = state["_net_params"]
            n_features = state.get("n_features_in_")
            state["net_"] = load_net(saved, params, encoding, n_features)
        return state


def _is_unordered(scale: Target) -> bool:
    """Return whether only the alphabet ranks the classes. Two need no order."""
    return scale.is_alphabetical and len(scale) > 2


def _choose_defaults(params: Plain, scale: Target, rows: LabelledRows) -> Plain:
    """Return the parameters with the values that the data decide."""
    params = params | {"criterion_params": _criterion_params(params, scale)}
    criterion = make_criterion(params, len(scale))
    if _is_unordered(scale):
        if params["head"] == "cumulative":
            scale.require_order("The cumulative head")
        if needs_order(criterion):
            scale.require_order(f"This {type(criterion).__name__}")
        warn(
            f"y has no declared order, so its labels {scale.labels[:20]} are taken as "
            "unordered. If they are grades, the network does better with their order: "
            "give it, lowest first, with classes= or make y an ordered Categorical."
        )
    is_large = rows.n_visits >= _MIN_REGULARIZED_ROWS
    is_kappa = isinstance(criterion, WKLoss)
    params["dropout"] = _DROPOUT if is_large else 0.0
    if params["head"] == "auto":
        is_mlp = params["module"] is None and not is_linear(params)
        has_one_score = is_large and is_mlp and is_kappa and needs_order(criterion)
        params["head"] = "cumulative" if has_one_score else "softmax"
    sets_aside = params["early_stopping"]
    if sets_aside == "auto":
        # A linear model on another loss is read for its maximum-likelihood estimates.
        may_overfit = is_kappa or not is_linear(params)
        sets_aside = may_overfit and len(rows.ranks) >= _MIN_REGULARIZED_ROWS
    if sets_aside and params["validation_fraction"] is None:
        params["validation_fraction"] = _VALIDATION_FRACTION
    return params


def _criterion_params(params: Plain, scale: Target) -> Plain:
    """Return the criterion's arguments, as these classes need them."""
    given = dict(params["criterion_params"] or {})
    if _is_unordered(scale) and params["criterion"] in (None, WKLoss):
        given.setdefault("penalization_type", 1 - np.eye(len(scale)))
    if is_a(given.get("weight"), "pandas", "Series"):
        names = given["weight"].index.tolist()
        order = order_by_name(scale.labels, names)
        if order is None and not is_unnamed(names):
            raise ValueError(
                f"The index of the criterion's weight must hold the classes "
                f"{scale.labels[:20]}, got {names[:20]}."
            )
        given["weight"] = given["weight"].to_numpy()[order or slice(None)]
    return given


def _check_parameters(params: Plain) -> Plain:
    """Return the parameters as plain values, or raise."""
    for name, (kind, wanted) in _OPTIONAL_KINDS.items():
        if params[name] is not None and not isinstance(params[name], kind):
            raise _invalid(params, name, wanted)
    check_option(params["head"], "head", _HEADS)
    check_option(params["link"], "link", LINKS)
    check_parameter(params["standardize"], "standardize", (bool, np.bool_))
    check_switch(params["early_stopping"], "early_stopping")
    if not isinstance(params["learning_rate"], str):
        rate = params["learning_rate"]
        check_parameter(rate, "learning_rate", min_val=0, include_boundaries="neither")
        params["learning_rate"] = float(rate)
    elif params["learning_rate"] != "auto":
        raise _invalid(params, "learning_rate", "'auto' or a number > 0")
    check_parameter(params["weight_decay"], "weight_decay", min_val=0)
    # Kappa has no gradient on a single row.
    check_parameter(params["batch_size"], "batch_size", Integral, min_val=2)
    check_parameter(params["max_epochs"], "max_epochs", Integral, min_val=1)
    check_parameter(params["n_iter_no_change"], "n_iter_no_change", Integral, min_val=1)
    check_parameter(params["verbose"], "verbose", Integral, min_val=0)
    if params["validation_fraction"] is not None:
        check_parameter(
            params["validation_fraction"],
            "validation_fraction",
            min_val=0,
            max_val=1,
            include_boundaries="neither",
        )

    reason = device_error(params["device"])
    if reason is not None:
        raise ValueError(
            "device must be one that torch can use here, such as 'cpu', got "
            f"{params['device']!r}: {reason}"
        )
    return params | {"device": str(torch.device(params["device"]))}


def _invalid(params: Plain, name: str, wanted: str) -> ValueError:
    return ValueError(f"{name} must be {wanted}, got {params[name]!r}.")
