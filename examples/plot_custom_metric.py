"""
A cost matrix and a metric of your own
======================================

In scikit-learn's breast cancer data, let a missed malignant tumour cost as much as 20
false alarms.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import FrankWolfeMetricClassifier
from skordinal.inspection import ConfusionComparisonDisplay, decision_report
from skordinal.metrics import cost, make_metric

data = load_breast_cancer()
# Three of the 30 features leave some mistakes to trade.
X, y = data.data[:, :3], data.target_names[data.target]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = FrankWolfeMetricClassifier(
    make_pipeline(StandardScaler(), LogisticRegression()),
    metric=cost([[0, 1], [20, 0]]),  # rows are true classes
    classes=["benign", "malignant"],
    random_state=0,
).fit(X_train, y_train)
print(decision_report(model, X_test, y_test))
ConfusionComparisonDisplay.from_estimator(model, X_test, y_test)
plt.show()


# %%
# Any NumPy function of the counts is a metric, and its gradient is automatic. This one
# is Youden's J, less a charge for each referral.
def youden_less_workload(C):
    recalls = np.diag(C) / np.sum(C, axis=1)
    return np.sum(recalls) - 1 - 0.2 * np.sum(C[:, 1])


model.set_params(metric=make_metric(youden_less_workload, confusion="matrix"))
print(decision_report(model.fit(X_train, y_train), X_test, y_test))
