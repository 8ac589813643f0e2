"""The skorch net behind OrdinalNetClassifier, and one run of training."""

from dataclasses import dataclass

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier
from skorch.helper import predefined_split
from torch import Tensor, nn

from skordinal._data import Data, Floats, Indices, Plain

# Release 0.1.0's pickles of a bare net name EpochBar and Watchdog in this module.
from skordinal.nn._callbacks import EpochBar as EpochBar
from skordinal.nn._callbacks import Watchdog as Watchdog
from skordinal.nn._callbacks import is_early_stop, make_callbacks
from skordinal.nn._criterion import make_criterion, view_for
from skordinal.nn._cumulative_link import CumulativeLink, match_frequencies
from skordinal.nn._data import Batches, Rows, block_rows, order_by_content
from skordinal.nn._inputs import Inputs, subset
from skordinal.nn._layout import TABLE, Layout
from skordinal.nn._sampling import as_visits, draw_rows, split_rows

# Adam moves each parameter at about the same pace. The score has many behind it and a
# threshold has one, so at equal rates the thresholds stay too close for argmax.
_THRESHOLD_SPEED = 10
_VALIDATION_FRACTION = 0.1


@dataclass(frozen=True)
class Encoding:
    """How inputs become the body's tensors, and how many classes come out."""

    layout: Layout
    mean: Floats
    scale: Floats
    n_classes: int

    def rows(self, X: Inputs, ranks: Indices | None = None) -> Rows:
        return Rows(X, ranks, mean=self.mean, scale=self.scale, ids=self.layout["ids"])


class LogProbabilityNet(NeuralNetClassifier):
    """A classifier whose module returns log-probabilities, for every criterion."""

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Data = None, training: bool = False
    ) -> Tensor:
        # The parent would take a second logarithm for NLLLoss.
        scores = view_for(self.criterion_, y_pred)
        return NeuralNet.get_loss(self, scores, y_true, X, training)


def probabilities(log_proba: Tensor) -> Tensor:
    return log_proba.softmax(1)


_softmax = probabilities  # Its name in release 0.1.0's pickles.


def make_net(
    params: Plain, network: nn.Sequential, encoding: Encoding, **training: object
) -> LogProbabilityNet:
    """Return an initialised net from raw inputs to class indices."""
    on_cpu = torch.device(params["device"]).type == "cpu"
    thresholds = {"lr": _THRESHOLD_SPEED * params["learning_rate"], "weight_decay": 0.0}
    # The activations of an image or a sequence are far larger than the input.
    is_table = encoding.layout == TABLE
    at_once = block_rows(len(encoding.mean)) if is_table else params["batch_size"]
    net = LogProbabilityNet(
        network,
        criterion=make_criterion(params, encoding.n_classes),
        classes=list(range(encoding.n_classes)),
        predict_nonlinearity=probabilities,
        optimizer=torch.optim.AdamW,
        optimizer__fused=on_cpu or None,
        optimizer__weight_decay=params["weight_decay"],
        optimizer__param_groups=[("link.*", thresholds)],
        lr=params["learning_rate"],
        max_epochs=params["max_epochs"],
        batch_size=params["batch_size"],
        dataset=Rows,
        dataset__mean=encoding.mean,
        dataset__scale=encoding.scale,
        dataset__ids=encoding.layout["ids"],
        iterator_train=Batches,
        iterator_valid=Batches,
        iterator_valid__batch_size=at_once,
        device=params["device"],
        verbose=0,
        **{"train_split": None, **training},
    )
    return net.initialize()


def train(
    params: Plain,
    network: nn.Sequential,
    encoding: Encoding,
    X: Inputs,
    ranks: Indices,
    weights: Floats | None,
) -> LogProbabilityNet:
    """Return a trained net. The weights, if any, are all positive."""
    rng = np.random.default_rng(params["seed"])
    rows, split = np.arange(len(ranks)), None
    fraction = params["validation_fraction"]
    if fraction is None and params["early_stopping"]:
        fraction = _VALIDATION_FRACTION
    if fraction is not None:
        # Split before repeating, so that no row has a copy on the other side.
        rows, valid = split_rows(ranks, fraction, rng)
        if weights is not None:
            valid = valid[draw_rows(as_visits(weights[valid]), rng)]
        split = predefined_split(encoding.rows(subset(X, valid), ranks[valid]))
        X, ranks = subset(X, rows), ranks[rows]

    visits = None if weights is None else as_visits(weights[rows])
    if (len(ranks) if visits is None else visits.sum()) <= params["batch_size"]:
        # Order has no meaning within one batch, but it would change the rounding.
        order = order_by_content(encoding.rows(X, ranks))
        X, ranks = subset(X, order), ranks[order]
        visits = None if visits is None else visits[order]

    if params["head"] == "cumulative":
        counts = np.bincount(ranks, visits, minlength=encoding.n_classes) + 1.0
        assert isinstance(network.link, CumulativeLink)
        match_frequencies(network.link, torch.from_numpy(counts))
    net = make_net(
        params,
        network,
        encoding,
        train_split=split,
        callbacks=make_callbacks(params, has_validation=split is not None),
        iterator_train__rng=rng,
        iterator_train__visits=visits,
    )
    _run(net, X, ranks)
    net.module_.eval()
    # Both belong to the rows of this fit.
    net.train_split = net.iterator_train__visits = None
    return net


def _run(net: LogProbabilityNet, X: Inputs, ranks: Indices) -> None:
    """Train as ``partial_fit`` does, which would take Ctrl-C for early stopping."""
    net.notify("on_train_begin", X=X, y=ranks)
    try:
        net.fit_loop(X, ranks)
    except KeyboardInterrupt as interrupt:
        if not is_early_stop(interrupt):
            raise
    net.notify("on_train_end", X=X, y=ranks)
