"""The size of Brant's test: ``python -m benchmarks.models.brant``.

Every sample meets the assumption of proportional odds, so about 5% should be rejected.
"""

import numpy as np

from skordinal import OrdinalLogisticRegression

N_SAMPLES = 2000
COEF = [1, -0.5, 0.2]
CUTS = [-1.5, 0, 1]


def p_values(n_rows, seed):
    """Return the overall p-value, and then each feature's."""
    rng = np.random.default_rng([n_rows, seed])
    X = rng.normal(size=(n_rows, len(COEF)))
    y = np.searchsorted(CUTS, X @ COEF + rng.logistic(size=n_rows))
    model = OrdinalLogisticRegression(alpha=0).fit(X, y)
    return model.summary(X, y).proportional_odds["p_value"]


def main():
    for n_rows in 300, 1000:
        found = np.array([p_values(n_rows, seed) for seed in range(N_SAMPLES)])
        overall, *by_feature = (f"{rate:.1%}" for rate in (found < 0.05).mean(axis=0))
        print(f"{n_rows} rows: rejected {overall}; by feature {', '.join(by_feature)}")


if __name__ == "__main__":
    main()
