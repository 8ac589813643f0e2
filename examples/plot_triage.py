"""
Triage in money
===============

A lender approves, declines or reviews each application. A bad loan loses half its
amount, and there is time to review only a tenth of them. This example goes from raw
applications to a rule that spends those reviews where they save the most, and that
promises to stop most of the bad loans.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skordinal import FrankWolfeMetricClassifier
from skordinal.constraints import Constraint
from skordinal.metrics import cost


def make_loans(n_rows, seed):
    """Make up applications, and how each loan turned out."""
    rng = np.random.default_rng(seed)
    loans = pd.DataFrame(
        {
            "amount": rng.lognormal(8.5, 0.8, n_rows).round(-1),
            "credit_score": rng.normal(680, 60, n_rows).round(),
            "purpose": rng.choice(["car", "home", "business"], n_rows),
        }
    )
    risk = -3 - (loans["credit_score"] - 680) / 40 + (loans["purpose"] == "business")
    return loans, np.where(rng.random(n_rows) < expit(risk), "bad", "good")


X, y = make_loans(5000, seed=0)
print(X.assign(outcome=y).head())

# %%
# The rows of each table are the outcomes, and the columns are the decisions. A review
# costs 100 whatever the loan. The two mistakes cost a share of its amount.
outcomes = ["good", "bad"]
decisions = ["good", "bad", "review"]
flat = pd.DataFrame([[0, 0, 100], [0, 0, 100]], outcomes, decisions)
per_unit = pd.DataFrame([[0, 0.08, 0], [0.5, 0, 0]], outcomes, decisions)
money = cost(flat, actions=["review"], per_unit=per_unit, amount="amount")

base = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(), ["purpose"]), (StandardScaler(), ["amount", "credit_score"])
    ),
    LogisticRegression(),
)
capacity = Constraint("selection_rate", label="review", at_most=0.1)
promise = Constraint(
    "recall",
    label="bad",
    decisions=["bad", "review"],
    at_least=0.6,
    confidence_level=0.95,
)
model = FrankWolfeMetricClassifier(
    base,
    metric=money,
    classes=outcomes,
    constraints=[capacity, promise],
    store_outputs=True,
    random_state=0,
).fit(X, y)
print(model.describe())

# %%
# For comparison, price every loan at the mean amount. That gives two cuts on the risk.
at_mean = cost(flat + X["amount"].mean() * per_unit, actions=["review"])
by_risk = model.retune(metric=at_mean)
print(by_risk.decision_.bands_, by_risk.decision_.thresholds_.round(3))

# %%
# New applications show what the amounts save, and whether the limits were kept.
X_new, y_new = make_loans(20000, seed=1)
rules = {"By risk alone": by_risk, "By risk and amount": model}
for name, rule in rules.items():
    decided = rule.predict(X_new)
    print(
        f"{name}: {money(y_new, decided, amounts=X_new['amount']):.0f} a loan, "
        f"{np.mean(decided == 'review'):.1%} reviewed, "
        f"{np.mean(decided[y_new == 'bad'] != 'good'):.1%} of bad loans stopped"
    )

# %%
# With amounts, the reviews go to large loans in doubt, and small ones get none.
shown = X_new[:3000]
risk = base.fit(X, y == "bad").predict_proba(shown)[:, 1]
_, axes = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
for ax, (name, rule) in zip(axes, rules.items(), strict=True):
    decided = rule.predict(shown)
    for decision, label in zip(
        decisions, ["approve", "decline", "review"], strict=True
    ):
        rows = decided == decision
        ax.scatter(risk[rows], shown["amount"][rows], s=6, label=label)
    ax.set(title=name, xscale="logit", yscale="log", xlabel="Probability of a bad loan")
axes[0].set_ylabel("Amount")
axes[0].legend(markerscale=2)
plt.show()
