"""Everything that a fitted rule is: what it answers, and the same as plain data."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Self, cast, get_args

from sklearn.base import clone

from skordinal._batch import decide_batch
from skordinal._calibration._calibrators import Calibration
from skordinal._calibration._links import BlendLink, Link, link_from_data
from skordinal._calibration._priors import check_strength, estimate_prior
from skordinal._compat._upgrade import FORMAT, upgrade_document
from skordinal._data._containers import is_sparse
from skordinal._data._names import check_fitted_columns
from skordinal._data._plain import Field
from skordinal._data._target import Target
from skordinal._data._types import Array, Csr, Data, Floats, Indices, Matrix, Plain
from skordinal._data._validation import Budget, check_parameter, is_auto
from skordinal._hashing._rows import HASH_VERSION, row_draws
from skordinal._rules._base import Query, Rules
from skordinal._rules._cuts import CutRules
from skordinal._rules._gains import GainRules, PricedRules, SetRules
from skordinal._solver._loop import History, Reason, Stop
from skordinal._solver._problem import Problem
from skordinal._uncertainty._evidence import Result, result_from_data
from skordinal.constraints._groups import Groups
from skordinal.decision._intervals import IntervalRule
from skordinal.decision._outputs import Layout, Members
from skordinal.decision._settings import Settings
from skordinal.metrics._definitions import Definition, with_actions, without_actions
from skordinal.metrics._form import MATRIX
from skordinal.metrics._metric import define


@dataclass(frozen=True, eq=False, kw_only=True)
class Summary:
    """What a fit found on its own rows. Scores are on observed labels, a loss negated.

    ``rates`` holds each label's share of the rows: untuned, and then tuned. The classes
    had ``frequencies`` in rows that were worth ``n_rows`` observations. ``counts`` is
    the confusion that the solver's objective saw, in the problem's form. Release 0.1.0
    did not record the fields that can be None. ``has_test_rows`` says that half of the
    rows were set aside to test a promise. ``reason`` is why a mixture was kept or not.
    ``strength`` is that of the calibrated probabilities of one class per row.
    """

    best_score: float
    baseline_score: float
    constraint_results: list[Result]
    history: History
    n_iter: int
    stop: Stop | None = None
    randomized_share: float | None = None
    rates: Floats | None = None
    frequencies: Floats | None = None
    n_rows: float | None = None
    counts: Floats | None = None
    has_test_rows: bool = False
    reason: Reason | None = None
    strength: float | None = None

    @classmethod
    def from_data(cls, data: Field, problem: Problem) -> Self:
        form = problem.form
        n_labels = len(without_actions(problem.target))
        n_decisions = len(problem.target)
        n_kinds = n_decisions if form is MATRIX else len(form.arguments)
        history = {
            key: data["history"][key].array(None).tolist()
            for key in History.__annotations__
        }
        results = data["constraint_results"].items()
        stop = data["stop"].optional(lambda stop: stop.text(*get_args(Stop)))
        reason = data["reason"].optional(lambda text: text.text(*get_args(Reason)))
        return cls(
            best_score=data["best_score"].number(),
            baseline_score=data["baseline_score"].number(),
            constraint_results=list(map(result_from_data, results)),
            history=cast(History, history),
            n_iter=data["n_iter"].integer(),
            stop=cast(Stop, stop),
            reason=cast(Reason, reason),
            strength=data["strength"].optional(Field.number),
            randomized_share=data["randomized_share"].optional(Field.number),
            rates=data["rates"].optional(lambda rates: rates.array(2, n_decisions)),
            frequencies=data["frequencies"].optional(lambda f: f.shares(n_labels)),
            n_rows=data["n_rows"].optional(_read_positive),
            has_test_rows=data["has_test_rows"].flag(),
            counts=data["counts"].optional(lambda c: c.array(n_kinds, n_decisions)),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Tuned:
    """A calibration and the rules behind it, with what they were fitted for.

    The rule and the meta-estimator each check their own input, make a `Query` of it,
    and get every answer from here. ``seed`` and ``hash_version`` say how a row's values
    become its draw.
    """

    settings: Settings
    problem: Problem
    layout: Layout | Members
    calibration: Calibration
    rules: Rules
    seed: int
    hash_version: int = HASH_VERSION
    summary: Summary
    interval: IntervalRule | None = None

    @cached_property
    def target(self) -> Target:
        return without_actions(self.decisions)

    @property
    def decisions(self) -> Target:
        """The target, with any actions after its classes."""
        return self.problem.target

    @property
    def column_order(self) -> list[int] | None:
        """The places on the scale of a rule's ``classes_``, or None if it is that."""
        return self.layout.classes if isinstance(self.layout, Layout) else None

    @property
    def groups(self) -> Groups:
        return self.problem.groups

    @cached_property
    def metric(self) -> Definition:
        """The metric as the user gave it, which the problem may have restated."""
        return define(self.settings.metric)

    @property
    def k(self) -> Budget:
        return self.problem.k

    def draws(self, X: Data, columns: list[str] | None = None) -> Floats | None:
        """Hash each row, unless there is a single rule. ``columns`` order a frame's."""
        if not self.rules.is_randomized:
            return None
        divides = not is_auto(self.settings.randomize)
        return row_draws(X, self.seed, self.hash_version, divides, columns or [])

    def predict(self, query: Query) -> Matrix:
        """Return decisions in the labels, dtype and container of y."""
        if not self.target.multilabel:
            return self.decisions.classes[self.rules.choose(query)]
        if self.target.container == "dense":
            return self.rules.mark(query, self.target.dtype)
        return self.target.decode(self.rules.decide(query))

    def predict_policy(self, query: Query) -> Matrix:
        return self.target.like_y(self.rules.policy(query))

    def predict_ranking(self, query: Query, n_labels: int) -> Indices:
        n_decisions = len(self.decisions)
        check_parameter(n_labels, "n_labels", Integral, min_val=1, max_val=n_decisions)
        return self.rules.rank(query, int(n_labels))

    def predict_interval(self, query: Query) -> Array:
        if self.interval is None:
            raise ValueError(
                "predict_interval needs a fit with interval_level, such as 0.9."
            )
        return self.target.classes[self.interval.ends(query.probabilities())]

    def predict_untuned(self, query: Query) -> Matrix:
        decisions = decide_untuned(self.calibration.link, self.k, query)
        return self.target.decode(decisions)

    def predict_batch(self, query: Query) -> Matrix:
        decisions = self.rules.decide(query)
        if not self.metric.is_rowwise:
            decisions = decide_batch(
                self.problem,
                self._batch_probabilities(query),
                decisions,
                query,
                self.summary.counts,
                self.summary.n_rows,
            )
        return self.decisions.decode(decisions)

    def predict_proba(self, query: Query, order: list[int] | None = None) -> Matrix:
        """Return calibrated probabilities that share no memory with the outputs."""
        proba = query.probabilities()
        if order is not None:
            return proba[:, order]
        may_share_memory = proba is query.outputs or is_sparse(proba)
        return proba.copy() if may_share_memory else proba

    def estimate_prior(self, outputs: Matrix) -> Floats:
        summary = self.summary
        if self.target.multilabel:
            raise ValueError(
                "A class prior needs one class per row, but y was multi-label."
            )
        if summary.frequencies is None or summary.n_rows is None:
            raise ValueError(
                "Release 0.1.0 did not record the classes' frequencies, which the "
                "estimate needs. Fit the model again."
            )
        if summary.strength is not None:
            check_strength(summary.strength)
        proba = self.calibration.without_prior().transform(outputs)
        labels = self.target.labels
        return estimate_prior(proba, summary.frequencies, summary.n_rows, labels)

    def score(
        self, y: Data, predicted: Data, sample_weight: Data, amounts: Data
    ) -> float:
        target = with_actions(self.target.including_later(y), self.problem.actions)
        check_fitted_columns(y, target.names)
        value = self.metric.evaluate(y, predicted, target, sample_weight, amounts)
        return self.metric.sign * value

    def problem_for(self, y: Data) -> Problem:
        """Return the fitted problem for new labels, which may hold further classes."""
        check_fitted_columns(y, self.target.names)
        return self.settings.problem(self.target.including_later(y), self.groups)

    def thresholds(self) -> Floats:
        """Return the cuts of a single rule, or say why there are none."""
        return self._single_cuts("thresholds_").copy()

    def bands(self) -> Array:
        """Return the decisions between those cuts."""
        if self.target.multilabel:
            raise AttributeError("This rule has no bands_: y was multi-label.")
        self._single_cuts("bands_")
        return self.decisions.classes[self.rules.bands]

    def parameters(self) -> Plain:
        """Return parameters with which `DecisionRule` would be fitted this way."""
        params = dict(vars(self.settings))
        if self.metric.recipe["kind"] == "named":
            params["metric"] = self.metric.name
        params["constraints"] = clone(self.settings.constraints) or None
        target = self.target
        params["classes"] = target.labels if target.declared else None
        is_implied = target.declared and not target.is_reversed
        params["pos_label"] = None if is_implied else target.pos_label
        return params

    def to_data(self) -> Plain:
        return {
            "format": FORMAT,
            "settings": self.settings.to_data(self.target),
            "target": self.target.to_data(),
            "inputs": self.layout.to_data(),
            "groups": self.groups.to_data(),
            "calibration": self.calibration.to_data(),
            "policy": self.rules.to_data(),
            "interval": None if self.interval is None else self.interval.to_data(),
            "draws": {"seed": self.seed, "hash": self.hash_version},
            "summary": dict(vars(self.summary)),
        }

    @classmethod
    def from_data(cls, document: Plain) -> Self:
        """Check every part of what `to_data` wrote, since a user may have edited it."""
        data = upgrade_document(document)
        # Every rule has a number for each label somewhere, so a short document cannot
        # ask for the memory of many.
        target = Target.from_data(data["target"], max_labels=data.longest_list())
        groups = Groups.from_data(data["groups"])
        settings = Settings.from_data(data["settings"], target)
        with data["settings"].naming_errors():
            problem = settings.problem(target, groups)
        layout, link = _read_inputs(data, settings.response, target)
        has_interval = settings.interval_level is not None
        return cls(
            settings=settings,
            problem=problem,
            layout=layout,
            calibration=Calibration.from_data(data["calibration"], link, target),
            rules=_read_rules(data["policy"], problem, link),
            interval=IntervalRule.from_data(data["interval"]) if has_interval else None,
            seed=data["draws"]["seed"].integer(),
            hash_version=data["draws"]["hash"].integer(1, HASH_VERSION),
            summary=Summary.from_data(data["summary"], problem),
        )

    def _single_cuts(self, attribute: str) -> Floats:
        cuts = self.rules.thresholds
        is_cut = self.calibration.link.has_position and isinstance(self.layout, Layout)
        if self.target.multilabel and cuts is None:
            reason = "its tags compete for the k places, or are not chosen by a cut"
        elif not (is_cut or self.target.multilabel):
            reason = "only one model's score or two classes have cuts"
        elif self.metric.needs_amounts:
            reason = "its decisions depend on each row's amount too"
        elif not self.problem.allows_cuts:
            reason = "its actions have no place in the order of the classes"
        elif cuts is None and self.problem.actions:
            reason = (
                "it was fitted before release 0.3, or no bands in the order of its "
                "costs meet its constraints"
            )
        elif cuts is None:
            reason = "it needs both classes in y, and a fit by release 0.2 or later"
        elif self.groups.features:
            reason = "each group has its own cuts, which describe() and to_dict() give"
        elif self.rules.is_randomized:
            reason = "it is a mixture of rules. Fit it with randomize=False"
        else:
            return cuts[0, 0]
        raise AttributeError(f"This rule has no {attribute}: {reason}.")

    def _batch_probabilities(self, query: Query) -> Matrix:
        """Calibrate, and leave out the classes that tuning ruled out."""
        proba = query.probabilities()
        frequencies = self.summary.frequencies
        rates = self.summary.rates
        if frequencies is None or rates is None or not self.problem.only_seen:
            return proba
        is_kept = frequencies + rates[1, : proba.shape[1]] > 0
        if is_kept.all():
            return proba
        return proba.multiply(is_kept).tocsr() if is_sparse(proba) else proba * is_kept


def decide_untuned(link: Link, k: Budget, query: Query) -> Csr:
    """Take the argmax, the top k, or what is above 0.5, before any calibrator."""
    values = link.untuned(query.outputs)
    rules = GainRules.untuned(values.shape[1], k)
    return rules.decide(Query(values, n_jobs=query.n_jobs))


def _read_rules(data: Field, problem: Problem, link: Link) -> Rules:
    metric = problem.metric
    target = without_actions(problem.target)
    n_groups = len(problem.groups)
    if metric.is_rowwise:
        data["kind"].text("sets")
        data.require(target.multilabel, "be for a multi-label target")
        return SetRules(metric, problem.k)
    n_actions = len(problem.actions)
    if metric.needs_amounts:
        data["kind"].text("priced")
        data.require(not target.multilabel, "be for one class per row")
        return PricedRules.from_data(data, target, n_groups, n_actions)
    may_cut = link.has_position and problem.allows_cuts
    kinds = ("gains", "cuts") if may_cut else ("gains",)
    if data["kind"].text(*kinds) == "cuts":
        return CutRules.from_data(data, target, n_groups, n_actions)
    return GainRules.from_data(data, target, n_groups, problem.k, n_actions)


def _read_inputs(
    data: Field, response: str | dict[str, str], target: Target
) -> tuple[Layout | Members, Link]:
    inputs = data["inputs"]
    link = data["calibration"]["link"]
    if isinstance(response, dict) or "members" in inputs.fields():
        members = Members.from_data(inputs, response, target)
        return members, BlendLink.from_data(link, members.members, target)
    layout = Layout.from_data(inputs, response, target)
    return layout, link_from_data(link, response, target, layout.width(target))


def _read_positive(data: Field) -> float:
    data.require(data.number() > 0, "be above 0")
    return data.number()
