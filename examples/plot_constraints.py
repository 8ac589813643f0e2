"""
Constraints
===========

A shop shortlists wines of grade 7 or more. It wants the best precision while finding
80% of them, and it wants red and white wines shortlisted at the same rate.
"""

import matplotlib.pyplot as plt
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import FrankWolfeMetricClassifier
from skordinal.constraints import Constraint, DemographicParity
from skordinal.datasets import load_wine_quality
from skordinal.inspection import TradeOffDisplay, decision_report

X, grade = load_wine_quality("both", return_X_y=True, as_frame=True)
y = grade >= 7
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

parity = DemographicParity("is_red", tolerance=0.01)
model = FrankWolfeMetricClassifier(
    make_pipeline(StandardScaler(), LogisticRegression()),
    metric="precision",
    constraints=[Constraint("recall", at_least=0.8), parity],
    random_state=0,
).fit(X_train, y_train)

# %%
# On new rows a bound holds up to sampling error, so read each slack beside its standard
# error. Precision falls: the untuned model finds few of the good wines.
print(decision_report(model, X_test, y_test))

# %%
# What each level of recall costs, with and without parity.
_, ax = plt.subplots(layout="constrained")
for label, constraints in {"any rates": None, "equal rates": parity}.items():
    TradeOffDisplay.from_estimator(
        model.set_params(constraints=constraints),
        X_train,
        y_train,
        against="recall",
        bounds=[0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95],
        ax=ax,
        label=label,
    )
ax.legend()
plt.show()
