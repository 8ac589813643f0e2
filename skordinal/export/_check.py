"""The check of a finished graph: it must decide the sample as ``predict`` does.

A row may differ only by rounding. That is so if each step's result is within rounding
of Python's, or has crossed a split that lies within rounding of its inputs, and if the
decision is then one that the rule gives within rounding of the graph's own outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from skordinal._data._containers import dense, n_rows_of
from skordinal._data._types import Array, Data, Floats, Indices
from skordinal._rules._base import Query
from skordinal.decision._rule import tuned_of
from skordinal.decision._tuned import Tuned
from skordinal.export._decisions import group_inputs
from skordinal.export._features import Stage
from skordinal.export._graph import Feeds, Tensor, run
from skordinal.export._rounding import (
    N_NUDGES,
    RESULT_ROUNDING,
    Disagreement,
    Reference,
    nudged,
)
from skordinal.export._steps import summarize
from skordinal.meta import FrankWolfeMetricClassifier
from skordinal.meta._classifier import source_of
from skordinal.meta._held_out import read_amounts
from skordinal.meta._source import drawn_outputs

if TYPE_CHECKING:
    from onnx import ModelProto

# Rounding changes far fewer decisions than this share, unless many rows lie on one cut
# or split. A lower share would refuse for a chance row or two in a small sample.
_MAX_ROUNDED_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Trial:
    """A graph's ``feeds``, and the ``outputs`` that its rule reads there in Python.

    ``decide`` takes any outputs, and the rows whose groups, draws and amounts they get.
    """

    feeds: Feeds
    outputs: Array
    decide: Callable[[Array, Indices], Array]

    @classmethod
    def of_rule(cls, tuned: Tuned, outputs: Array, feeds: Feeds) -> Self:
        """Make up the groups and the amounts, which a rule's X does not hold."""
        membership = np.arange(len(outputs)) % len(tuned.groups)
        amounts = np.geomspace(1e-2, 1e6, len(outputs))
        groups = {
            name: values[membership] for name, values in group_inputs(tuned).items()
        }
        # A pipeline's X may have a column of that name, if the rule reads no amounts.
        feeds = {"amounts": amounts} | feeds | groups
        return cls._of_rows(
            tuned,
            outputs,
            feeds,
            membership=membership if groups else None,
            amounts=amounts if tuned.metric.needs_amounts else None,
        )

    @classmethod
    def of_estimator(
        cls, estimator: FrankWolfeMetricClassifier, sample: Data, feeds: Feeds
    ) -> Self:
        tuned = tuned_of(estimator.decision_)
        source = source_of(estimator)
        if source.mode == "draw":
            draws = np.random.default_rng(1).random(n_rows_of(sample))
            outputs = drawn_outputs(source.models, sample, draws)
            feeds = feeds | {"model_draws": draws}
        else:
            outputs = source.outputs(sample, tuned)
        return cls._of_rows(
            tuned,
            dense(outputs),
            feeds,
            membership=tuned.groups.assign(sample, "X"),
            amounts=read_amounts(sample, tuned.metric.amount, source.columns),
        )

    @classmethod
    def _of_rows(
        cls,
        tuned: Tuned,
        outputs: Array,
        feeds: Feeds,
        membership: Indices | None,
        amounts: Floats | None,
    ) -> Self:
        draws = np.random.default_rng(0).random(len(outputs))

        def decide(outputs: Array, rows: Indices) -> Array:
            query = Query(
                outputs,
                tuned.calibration,
                membership=None if membership is None else membership[rows],
                draws=draws[rows],
                amounts=None if amounts is None else amounts[rows],
            )
            return dense(tuned.predict(query))

        # Where there is no mixture, a column of X may have that name.
        return cls({"draws": draws} | feeds, outputs, decide)


def check_graph(
    model: "ModelProto", trial: Trial, stages: list[Stage], outputs: Tensor
) -> None:
    """Raise, and name the step, if a decision differs by more than rounding.

    ``outputs`` is the tensor that the rule reads.
    """
    n_rows = len(trial.outputs)
    expected = trial.decide(trial.outputs, np.arange(n_rows))
    try:
        (found,) = run(model, trial.feeds)
    except Exception as error:  # onnxruntime's errors share no base.
        raise ValueError(
            f"to_onnx built a graph that fails on the rows of X ({summarize(error)})."
        ) from error
    rows = np.flatnonzero(_differ(found, expected))
    if not len(rows):
        return
    count = f"{len(rows)} of the {n_rows} rows checked"
    name, has_coarse_splits = _find_fault(trial, stages, outputs, rows, found)
    if name is not None:
        raise Disagreement(
            f"to_onnx cannot express {name}, as the graph then decides otherwise than "
            f"predict on {count}, by more than rounding.",
            has_coarse_splits,
        )
    if len(rows) > max(_MAX_ROUNDED_SHARE * n_rows, 2):
        raise Disagreement(
            f"to_onnx built a graph that decides otherwise than predict on {count}, "
            "which lie within float32 rounding of a cut or a split. Pass X as float64, "
            "and put a StandardScaler in front of a model of trees.",
            has_coarse_splits,
        )


def _differ(found: Array, expected: Array) -> Array:
    return np.reshape(found != expected, (len(found), -1)).sum(axis=1) > 0


def _find_fault(
    trial: Trial,
    stages: list[Stage],
    outputs: Tensor,
    rows: Indices,
    decisions: Array,
) -> tuple[str | None, bool]:
    """Return the first part of the graph that explains a row where rounding cannot.

    Also return whether that part has coarse splits, or if there is no such part,
    whether a row crossed one.
    """
    crosses_coarse_splits = False
    n_rows = len(trial.outputs)
    tensors = [stage.result for stage in stages]
    served, *results = outputs.graph.evaluate([outputs, *tensors], trial.feeds)
    unexplained = rows
    for stage, result in zip(stages, results, strict=True):
        missed = np.flatnonzero(stage.reference.differs(result, RESULT_ROUNDING))
        # A booster reads several copies of the sample, one after another.
        missed = missed[np.isin(missed % n_rows, unexplained)]
        if not len(missed):
            continue
        if not _crossed_by_rounding(stage, result, missed, trial.feeds):
            return stage.name, stage.has_coarse_splits
        crosses_coarse_splits |= stage.has_coarse_splits
        unexplained = np.setdiff1d(unexplained, missed % n_rows)
    unchanged = Reference(np.asarray, trial.outputs, trial.outputs, "outputs")
    if unchanged.differs(served, RESULT_ROUNDING)[unexplained].any():
        return "the folds' models", False

    if all(_is_near_cut(trial, served[row], row, decisions[row]) for row in rows):
        return None, crosses_coarse_splits
    return "the rule", False


def _crossed_by_rounding(
    stage: Stage, result: Array, rows: Indices, feeds: Feeds
) -> bool:
    """Return whether rounding of a step's inputs explains its result on these rows."""
    tensors = [block.tensor for block in stage.blocks]
    blocks = stage.result.graph.evaluate(tensors, feeds)
    served = np.hstack([values.reshape(len(values), -1) for values in blocks])
    return all(
        stage.reference.is_rounding(row, result[row], RESULT_ROUNDING, served[row])
        for row in rows
    )


def _is_near_cut(trial: Trial, outputs: Array, row: int, decision: Array) -> bool:
    """Return whether Python gives this decision within rounding of a row's outputs."""
    copies = np.tile(outputs, (N_NUDGES, 1))
    copies[1:] = nudged(copies[1:])
    decisions = trial.decide(copies, np.full(N_NUDGES, row))
    return not _differ(decisions, decision).all()
