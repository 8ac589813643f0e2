"""From a mixture to the best single rule near it."""

from skordinal.frank_wolfe._goal import Goal
from skordinal.frank_wolfe._mixture import Mixture, blend
from skordinal.frank_wolfe._oracle import Oracle

# How far to move towards another rule, in each sweep.
_SHARES = (0.5, 0.25, 0.1, 0.04, 0.015, 0.005)
# The heaviest rules of the mixture are the only ones moved towards.
_MAX_ANCHORS = 6


def best_single_rule(
    oracle: Oracle, goal: Goal, mixture: Mixture, start: Mixture
) -> Mixture:
    """Take the best of the rules and their blend, then search between them."""

    def merit(single: Mixture) -> float:
        return goal(single.confusion)

    if len(mixture.weights) == 1:
        return mixture
    rules = sorted(mixture.weights, key=lambda rule: -mixture.weights[rule])
    best = max(
        start, *map(oracle.evaluate, [*rules, blend(mixture.weights)]), key=merit
    )
    for share in _SHARES:
        for anchor in [*rules[:_MAX_ANCHORS], *start.weights]:
            for signed in (share, -share):
                (rule,) = best.weights
                moved = blend({rule: 1 - signed, anchor: signed})
                best = max(
                    best, oracle.evaluate(oracle.allowed(moved.gains)), key=merit
                )
    return best
