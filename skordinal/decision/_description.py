"""A fitted rule in a few lines of text."""

import numpy as np

from skordinal._data._messages import short
from skordinal._data._types import Floats, Label
from skordinal._data._validation import is_auto
from skordinal._uncertainty._evidence import Result, describe_tightening
from skordinal.decision._outputs import Layout
from skordinal.decision._tuned import Tuned
from skordinal.metrics._metric import define

_MAX_LINES = 12
_STOPS = {
    "converged": "no further step gained more than tol",
    "max_iter": "it reached max_iter",
    "swept": "it had tried every cut",
}
_REASONS = {
    None: "no mixture was clearly better",
    "gain": "no single rule was nearly as good",
    "bounds": "no single rule met the constraints",
    "equal_outputs": "no single rule can divide the many rows with equal outputs",
    "equal_rows": "a mixture would have had to divide equal rows",
}
# By response, for one column and for two.
_POSITIONS = {
    "proba": ("the probability of {label}", "the probability of {label}"),
    "logits": ("the logit of {label}", "the logit of {label} less the other's"),
    "score": ("the score of {label}", "the score of {label} less the other's"),
}


def describe(tuned: Tuned) -> str:
    """Return the text of `DecisionRule.describe`."""
    metric = define(tuned.settings.metric)
    summary = tuned.summary
    before = metric.sign * summary.baseline_score
    after = metric.sign * summary.best_score
    gain = summary.best_score - summary.baseline_score
    name = short(metric.title(tuned.target), 60)
    lines = [
        f"Metric: {name}, {before:.4g} untuned and {after:.4g} tuned "
        f"(gain {gain:+.3g}) on the tuning rows",
        *(_cuts(tuned) or _effects(tuned)),
    ]
    if metric.is_rowwise:
        lines.append("Each row gets the labels with the best expected score.")
    if metric.needs_amounts:
        lines.append("Each row's decision depends on its amount too.")
    if summary.constraint_results:
        lines.append("Constraints:")
        lines += _listed([_bound(result) for result in summary.constraint_results])
    if summary.has_test_rows:
        lines.append(
            "The promised values are from half of the tuning rows, which were set "
            "aside to test them. All other figures are from the other half."
        )
    level = tuned.settings.interval_level
    if level is not None and tuned.interval is not None:
        lines.append(
            f"Intervals: for {100 * level:.6g}% of "
            f"rows, at a price of {tuned.interval.price:.3g} for each class"
        )
    lines.append(f"Randomised: {_randomized(tuned)}")
    lines.append(f"Calibration: {tuned.calibration.describe()}")
    if summary.stop:
        lines.append(f"The solver stopped because {_STOPS[summary.stop]}.")
    return "\n".join(lines)


def _cuts(tuned: Tuned) -> list[str]:
    """Return a line for each group's cut for each class or tag, if it has cuts."""
    thresholds = tuned.rules.thresholds
    bands = tuned.rules.bands
    if thresholds is None:
        return []
    labels = tuned.decisions.labels
    if bands is not None:
        labels = [labels[band] for band in bands]
    lines = []
    for group, cuts in zip(tuned.groups.values, thresholds.swapaxes(0, 1), strict=True):
        pairs = zip(tuned.groups.features, group, strict=True)
        terms = [f"column {_name(name)} is {_name(value)}" for name, value in pairs]
        where = f"where {' and '.join(terms)}: " if terms else ""
        if tuned.problem.actions:
            lines += [where + line for line in _bands(labels, cuts)]
            continue
        for label, options in zip(labels[-cuts.shape[1] :], cuts.T, strict=True):
            decision = _name(label)
            if len(tuned.target) > 2 and bands is not None:
                decision += " or higher"
            lines.append(f"{where}{decision} {_above(options)}")
    return [f"Cuts on {_position(tuned)}:", *_listed(lines)]


def _bands(labels: list[Label], cuts: Floats) -> list[str]:
    """Say where each decision is taken, given each rule's cuts."""
    edges = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    lines = []
    for label, lower, upper in zip(labels, edges.T, edges.T[1:], strict=False):
        limits = []
        if lower.max() > -np.inf:
            limits.append(f"above {_cut(lower)}")
        if upper.min() < np.inf:
            limits.append(f"up to {_cut(upper)}")
        where = "never" if (lower == upper).all() else " and ".join(limits) or "always"
        lines.append(f"{_name(label)} {where}")
    return lines


def _position(tuned: Tuned) -> str:
    """Name the number that is cut."""
    layout = tuned.layout
    if tuned.target.multilabel:
        return "each tag's calibrated probability"
    target = tuned.target
    if not target.is_binary:
        return "the score"
    label = _name(target.labels[0 if target.is_reversed else 1])
    if not isinstance(layout, Layout):
        return f"the blended probability of {label}"
    return _POSITIONS[layout.response][layout.n_columns - 1].format(label=label)


def _above(cuts: Floats) -> str:
    if cuts.max() == -np.inf:
        return "always"
    return "never" if cuts.min() == np.inf else f"above {_cut(cuts)}"


def _cut(options: Floats) -> str:
    """Name a cut, which each rule of a mixture may have in another place."""
    low = options.min()
    high = options.max()
    return f"{low:.6g}" if low == high else f"a cut drawn from {low:.6g} to {high:.6g}"


def _effects(tuned: Tuned) -> list[str]:
    """Return a line for each of the labels whose share of the rows changed most."""
    if tuned.summary.rates is None:
        return []
    before, after = tuned.summary.rates
    labels = tuned.decisions.labels
    largest = np.sort(np.argsort(-np.abs(after - before), kind="stable")[:_MAX_LINES])
    lines = [f"{_name(labels[j])}: {before[j]:.1%} -> {after[j]:.1%}" for j in largest]
    return [
        "Share of rows given each label, untuned -> tuned:",
        *_listed(lines, len(labels)),
    ]


def _randomized(tuned: Tuned) -> str:
    """Say whether a mixture was kept and, where the fit chose, why."""
    share = tuned.summary.randomized_share
    if not tuned.rules.is_randomized:
        kept = "no rows, as it is a single rule"
    else:
        rows = "some rows" if share is None else f"about {share:.1%} of rows"
        kept = f"{rows}, by a mixture of {len(tuned.rules.shares)} rules"
    if not is_auto(tuned.settings.randomize) or tuned.metric.is_rowwise:
        return kept
    return f"{kept}; {_REASONS[tuned.summary.reason]}"


def _bound(result: Result) -> str:
    promise = describe_tightening(result)
    return (
        f"{short(result['constraint'], 80)} {result['kind'].replace('_', ' ')} "
        f"{result['bound']:g}: {result['value']:.4g} on the tuning rows, "
        f"standard error {result['standard_error']:.2g}"
    ) + (f"; {promise}" if promise else "")


def _listed(lines: list[str], total: int | None = None) -> list[str]:
    """Indent the first lines, and say how many of the ``total`` are left out."""
    shown = lines[:_MAX_LINES]
    n_more = (total or len(lines)) - _MAX_LINES
    if n_more > 0:
        shown.append(f"and {n_more} more")
    return [f"  {line}" for line in shown]


def _name(label: Label) -> str:
    return short(label, 40)
