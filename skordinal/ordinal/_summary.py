"""A linear model's summary: its coefficients' table, and Brant's test.

The test fits a logistic regression of ``rank > j`` for each cut j, and makes a Wald
test that their coefficients are equal. See R. Brant, "Assessing proportionality in the
proportional odds model for ordinal logistic regression", Biometrics, 1990.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.special import chdtrc, expit, ndtr, ndtri

from skordinal._calibration._cumulative import (
    CentredFeatures,
    CumulativeFit,
    fit_cumulative_model,
    invert_information,
)
from skordinal._calibration._distributions import DISTRIBUTIONS
from skordinal._data._messages import (
    Printable,
    Section,
    Table,
    short,
)
from skordinal._data._types import Floats, Indices, Mask, Matrix, Plain
from skordinal._stored import Stored

# These keep a printed summary to a few screens. Its attributes hold everything.
_MAX_PRINTED_FEATURES = 60
_MAX_NAME_WIDTH = 32
# Brant's test passes over the rows for each pair of cuts.
_MAX_CLASSES = 50
# It solves a dense system with a row for each feature at each cut.
_MAX_COEFFICIENTS = 4000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalSummary(Printable, Stored):
    """What :meth:`OrdinalLogisticRegression.summary` returns.

    Print it, or show it in a notebook. Its tables are dicts of columns, which
    ``pandas.DataFrame`` and ``polars.DataFrame`` take as they are.

    Attributes
    ----------
    table : dict of lists
        One row for each feature, with the columns ``name``, ``coef``, ``std_error``,
        ``z``, ``p_value``, ``low``, ``high`` and ``odds_ratio``. The p-value is
        two-sided, and ``low`` and ``high`` are the coefficient's Wald interval. The
        odds ratio is ``exp(coef)`` for the logit link, and NaN for the others.
    log_likelihood : float
        The log-likelihood of the rows, each counted by its weight.
    aic : float
        Akaike's criterion, which counts the coefficients and the thresholds.
    proportional_odds : dict of lists, or None
        Brant's test, with the columns ``name``, ``statistic``, ``df`` and ``p_value``.
        The first row is "overall", and the others are the features. A small p-value
        says that an effect differs between the cuts. A statistic is NaN where its
        estimated covariance is not positive definite. The test needs the logit link, 3
        to 50 classes, at most 4,000 features times cuts, and no cut at which the
        features separate some rows. It is None otherwise.

    Examples
    --------
    >>> from skordinal import OrdinalLogisticRegression
    >>> dose = [[0], [0], [0], [1], [1], [1]]
    >>> relief, patients = [1, 2, 3, 1, 2, 3], [30, 15, 5, 15, 20, 15]
    >>> model = OrdinalLogisticRegression(alpha=0).fit(dose, relief, patients)
    >>> summary = model.summary(dose, relief, patients)
    >>> round(summary.table["odds_ratio"][0], 1)
    3.6
    """

    table: Plain
    log_likelihood: float
    aic: float
    proportional_odds: Plain | None
    _link: str
    _n_rows: float
    _confidence_level: float

    def _sections(self) -> list[Section]:
        sections: list[Section] = [
            f"{self._link.capitalize()} link, {self._n_rows:,.10g} rows, "
            f"log-likelihood {self.log_likelihood:.3f}, AIC {self.aic:.3f}",
            self._coefficient_table(),
            *self._test_sections(),
        ]
        n_features = len(self.table["name"])
        if n_features > _MAX_PRINTED_FEATURES:
            sections.append(
                f"These are the first {_MAX_PRINTED_FEATURES} features; the attributes "
                f"have all {n_features}."
            )
        return sections

    def _coefficient_table(self) -> Table:
        level = f"{100 * self._confidence_level:g}%"
        columns = self.table
        printed = {
            "feature": [short(name, _MAX_NAME_WIDTH) for name in columns["name"]],
            "coef": map(_format_number, columns["coef"]),
            "std. error": map(_format_number, columns["std_error"]),
            "z": [f"{z:.2f}" for z in columns["z"]],
            "p": map(_format_p_value, columns["p_value"]),
            f"{level} low": map(_format_number, columns["low"]),
            f"{level} high": map(_format_number, columns["high"]),
        }
        if self._link == "logit":
            printed["odds ratio"] = map(_format_number, columns["odds_ratio"])
        rows = [list(row) for row in zip(*printed.values(), strict=True)]
        return [list(printed), *rows[:_MAX_PRINTED_FEATURES]]

    def _test_sections(self) -> list[Section]:
        test = self.proportional_odds
        if self._link != "logit":
            return ["Odds ratios and Brant's test are for the logit link."]
        if test is None:
            return [
                f"Brant's test needs 3 to {_MAX_CLASSES} classes, at most "
                f"{_MAX_COEFFICIENTS:,} features times cuts,\nand no cut at which the "
                "features separate some rows. Merge rare classes or levels."
            ]
        rows = [
            [short(name, _MAX_NAME_WIDTH), f"{value:.2f}", str(df), _format_p_value(p)]
            for name, value, df, p in zip(*test.values(), strict=True)
        ]
        header = ["Brant's test", "chi-square", "df", "p"]
        note = "A small p in Brant's test says that an effect differs between the cuts."
        if np.isnan(test["statistic"]).any():
            note += "\nIt is nan where the cuts' own fits cross too far to be compared."
        return [[header, *rows[: 1 + _MAX_PRINTED_FEATURES]], note]


def coefficient_table(
    names: list[str],
    coef: Floats,
    std_errors: Floats,
    confidence_level: float,
    link: str,
) -> Plain:
    """Return the columns of `OrdinalSummary.table`."""
    z = coef / std_errors
    margins = ndtri((1 + confidence_level) / 2) * std_errors
    with np.errstate(over="ignore"):
        odds_ratios = np.exp(coef) if link == "logit" else np.full(len(coef), np.nan)
    return {
        "name": names,
        "coef": coef.tolist(),
        "std_error": std_errors.tolist(),
        "z": z.tolist(),
        "p_value": (2 * ndtr(-np.abs(z))).tolist(),
        "low": (coef - margins).tolist(),
        "high": (coef + margins).tolist(),
        "odds_ratio": odds_ratios.tolist(),
    }


def _format_number(value: float) -> str:
    """Return four decimals, or scientific notation if those would not suit."""
    return f"{value:.4f}" if 0.001 <= abs(value) < 1e5 else f"{value:.2e}"


def _format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def brant_test(
    X: Matrix, codes: Indices, weights: Floats, names: list[str]
) -> Plain | None:
    """Return the test's columns, overall and then by feature.

    The weights are positive and count rows, and every code from 0 up occurs. Two
    classes have one cut, and so no test. Neither have data past this module's limits,
    or features that separate some rows at a cut.
    """
    n_cuts = int(codes.max())
    if not 2 <= n_cuts < _MAX_CLASSES or n_cuts * len(names) > _MAX_COEFFICIENTS:
        return None
    fits = [_fit_cut(X, codes > cut, weights) for cut in range(n_cuts)]
    if any(fit.outcome != "converged" for fit in fits):
        return None
    logits = np.array([X @ fit.coef - fit.thresholds[0] for fit in fits])
    covariance = _covariance(CentredFeatures.of(X, weights), logits, weights)
    # The hypothesis is that the coefficients do not change from one cut to the next.
    changes = np.diff([fit.coef for fit in fits], axis=0)
    covariance = np.diff(np.diff(covariance, axis=0), axis=2)

    statistics = [_wald(changes.ravel(), covariance.reshape(changes.size, -1))]
    statistics += [
        _wald(changes[:, j], covariance[:, j, :, j]) for j in range(len(names))
    ]
    df = [changes.size] + [len(changes)] * len(names)
    return {
        "name": ["overall", *names],
        "statistic": statistics,
        "df": df,
        "p_value": chdtrc(df, statistics).tolist(),
    }


def _fit_cut(X: Matrix, is_above: Mask, weights: Floats) -> CumulativeFit:
    """Return an unpenalised logistic regression."""
    return fit_cumulative_model(
        X,
        is_above.astype(np.intp),
        weights,
        2,
        DISTRIBUTIONS["logit"],
        alpha=0,
        max_iter=100,
        tol=1e-10,
    )


def _covariance(features: CentredFeatures, logits: Floats, weights: Floats) -> Floats:
    """Return the coefficients' covariance, with the axes cut, feature, cut, feature.

    For cuts j <= k, a row's two labels have the covariance ``(1 - p_j) * p_k``. With
    ``G[j, k]`` the Gram matrix under those weights, the coefficients' covariance is
    ``inv(G[j, j]) @ G[j, k] @ inv(G[k, k])``, less the intercept's row and column.
    """

    def gram(j: int, k: int) -> Floats:
        by_row = weights * expit(-logits[j]) * expit(logits[k])
        return features.gram_with_intercept(by_row)

    n_cuts = len(logits)
    inverses = [invert_information(gram(j, j))[:-1] for j in range(n_cuts)]
    covariance = np.empty((n_cuts, features.n_features) * 2)
    for j in range(n_cuts):
        covariance[j, :, j] = inverses[j][:, :-1]
    for j, k in combinations(range(n_cuts), 2):
        block = inverses[j] @ gram(j, k) @ inverses[k].T
        covariance[j, :, k] = block
        covariance[k, :, j] = block.T
    return covariance


def _wald(values: Floats, covariance: Floats) -> float:
    """Return the Wald statistic, or NaN if the covariance is not positive definite.

    That can happen where the cuts' fitted probabilities cross.
    """
    try:
        return float(values @ cho_solve(cho_factor(covariance), values))
    except LinAlgError:
        return np.nan
