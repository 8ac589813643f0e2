"""A fitted rule in a few lines of text."""

import numpy as np

from skordinal._data import Floats, Label, short
from skordinal.constraints import Result, promise_of
from skordinal.decision._cut_policy import CutPolicy
from skordinal.decision._outputs import Layout
from skordinal.decision._tuned import Tuned
from skordinal.metrics import Rowwise, define

_MOST_LINES = 12
_STOPS = {
    "converged": "no further step gained more than tol",
    "max_iter": "it reached max_iter",
    "swept": "it had tried every cut",
}
_POSITIONS = {
    "proba": ("the probability of {second}", "the probability of {second}"),
    "logits": ("the logit", "the second logit less the first"),
    "score": ("the score", "the second score less the first"),
}


def describe(tuned: Tuned) -> str:
    metric, summary = define(tuned.settings.metric), tuned.summary
    before, after = (
        metric.sign * summary.baseline_score,
        metric.sign * summary.best_score,
    )
    gain = summary.best_score - summary.baseline_score
    lines = [
        f"Metric: {short(metric.name, 60)}, {before:.4g} untuned and {after:.4g} tuned "
        f"(gain {gain:+.3g}) on the tuning rows",
        f"Calibration: {tuned.policy.calibration.describe()}",
        *(_cuts(tuned) or _effects(tuned)),
        f"Randomised: {_randomized(tuned)}",
    ]
    if isinstance(metric, Rowwise):
        lines.append("Each row gets the labels with the best expected score.")
    if summary.constraint_results:
        lines += [
            "Constraints:",
            *_listed(list(map(_bound, summary.constraint_results))),
        ]
    if summary.stop:
        lines.append(f"The solver stopped because {_STOPS[summary.stop]}.")
    return "\n".join(lines)


def _cuts(tuned: Tuned) -> list[str]:
    policy, groups = tuned.policy, tuned.groups
    if not isinstance(policy, CutPolicy):
        return []
    lines = []
    for group, cuts in zip(groups.names, policy.cuts.swapaxes(0, 1), strict=True):
        where = f"in group {_name(group)}: " if groups.features else ""
        for label, options in zip(tuned.target.labels[1:], cuts.T, strict=True):
            decision = _name(label) + " or higher" * (len(tuned.target) > 2)
            lines.append(f"{where}{decision} {_above(options)}")
    layout, x = tuned.layout, "the blended probability"
    if isinstance(layout, Layout):
        x = _POSITIONS[layout.response][layout.n_columns - 1]
        x = x.format(second=_name(tuned.target.labels[-1]))
    return [f"Cuts on {x}:", *_listed(lines)]


def _above(cuts: Floats) -> str:
    low, high = cuts.min(), cuts.max()
    if low < high:
        return f"above a cut drawn from {low:.6g} to {high:.6g}"
    return {-np.inf: "always", np.inf: "never"}.get(low, f"above {low:.6g}")


def _effects(tuned: Tuned) -> list[str]:
    if tuned.summary.rates is None:
        return []
    (before, after), labels = tuned.summary.rates, tuned.decisions.labels
    largest = np.sort(np.argsort(-np.abs(after - before), kind="stable")[:_MOST_LINES])
    lines = [f"{_name(labels[j])}: {before[j]:.1%} -> {after[j]:.1%}" for j in largest]
    return [
        "Share of rows given each label, untuned -> tuned:",
        *_listed(lines, len(labels)),
    ]


def _randomized(tuned: Tuned) -> str:
    if not tuned.is_randomized:
        return "no rows, as it is a single rule"
    share = tuned.summary.randomized_share
    rows = "some rows" if share is None else f"about {share:.1%} of rows"
    return f"{rows}, by a mixture of {len(tuned.policy.shares)} rules"


def _bound(result: Result) -> str:
    promise = promise_of(result)
    return (
        f"{short(result['constraint'], 60)} {result['kind'].replace('_', ' ')} "
        f"{result['bound']:g}: {result['value']:.4g} on the tuning rows, "
        f"standard error {result['standard_error']:.2g}"
    ) + (f"; {promise}" if promise else "")


def _listed(lines: list[str], total: int | None = None) -> list[str]:
    more = (total or len(lines)) - _MOST_LINES
    return [
        f"  {line}" for line in lines[:_MOST_LINES] + [f"and {more} more"] * (more > 0)
    ]


def _name(label: Label) -> str:
    return short(label, 24)
