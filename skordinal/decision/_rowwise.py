"""The rule for a metric that is scored row by row, which needs no solver."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from skordinal._calibration import Calibration
from skordinal._data import Budget, Csr, Floats, Indices, Matrix, Plain, Sample
from skordinal._kernels import best_sets
from skordinal._rules import Randomized, decisions_of, ranking_of
from skordinal._solver import History
from skordinal.decision._policy import Rows
from skordinal.decision._summary import Summary
from skordinal.metrics import LABEL, Rowwise, formulas


@dataclass(frozen=True, eq=False)
class SetPolicy:
    """Each row gets as many of its likeliest labels as give the best expected score."""

    calibration: Calibration
    metric: Rowwise
    k: Budget

    @property
    def shares(self) -> Floats:
        return np.ones(1)

    def decide(self, rows: Rows, draws: Floats | None) -> Csr:
        jaccard = self.metric.func is formulas.jaccard
        return best_sets(self._proba(rows), self.k, jaccard)

    def choose(self, rows: Rows, draws: Floats | None) -> Indices:
        return self.decide(rows, draws).indices

    def probabilities(self, rows: Rows) -> Csr:
        return self.decide(rows, None).astype(np.float64)

    def ranking(self, rows: Rows, n_labels: int, draws: Floats | None) -> Indices:
        proba = self._proba(rows)
        return ranking_of(self._by_size(proba), proba, n_labels, None, rows.n_jobs)

    def classifiers(self) -> NoReturn:
        raise AttributeError(
            f"The rule for {self.metric.name} has no gains: how many labels a row gets "
            "depends on all its probabilities."
        )

    def to_data(self) -> Plain:
        return {"kind": "sets"}

    def summary(self, sample: Sample, n_jobs: int | None) -> Summary:
        """Score it, and the untuned decisions, on the tuning rows."""
        rows = Rows(sample.outputs, n_jobs=n_jobs)
        both = rows.through(self._untuned), rows.through(self.decide)
        shares = sample.row_weights / sample.row_weights.sum()
        baseline, best = (
            float(shares @ self.metric.by_row(sample.truth, side)) for side in both
        )
        return Summary(
            best_score=best,
            baseline_score=baseline,
            constraint_results=[],
            history=History(alphas=[], utilities=[best], classifiers_utilities=[best]),
            n_iter=0,
            randomized_share=0.0,
            rates=np.array([shares @ side for side in both]),
            n_rows=float(sample.evidence.sum()),
        )

    def _untuned(self, rows: Rows, draws: Floats | None) -> Csr:
        values = self.calibration.link.untuned(rows.outputs)
        return decisions_of(self._by_size(values), values, None, rows.n_jobs)

    def _by_size(self, values: Matrix) -> Randomized:
        """Return the rule that prefers the labels with the largest values."""
        return LABEL.mixture(self.k, LABEL.untuned(values.shape[1])[None], self.shares)

    def _proba(self, rows: Rows) -> Matrix:
        return self.calibration.transform(rows.outputs)
