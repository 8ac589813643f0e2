"""
Multi-label at k
================

Each row gets exactly two of 40 tags, and the metric is macro-F1. The two most probable
tags are nearly always common ones. No multi-label set ships with scikit-learn, so the
documents are synthetic.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_multilabel_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

from skordinal import FrankWolfeMetricClassifier
from skordinal.inspection import ConvergenceDisplay, decision_report

counts, Y = make_multilabel_classification(
    4000, 200, n_classes=40, length=100, allow_unlabeled=False, random_state=0
)
X_train, X_test, Y_train, Y_test = train_test_split(
    normalize(counts), Y, random_state=0
)

base = OneVsRestClassifier(LogisticRegression())
model = FrankWolfeMetricClassifier(base, metric="f1_macro", k=2, random_state=0)
model.fit(X_train, Y_train)
report = decision_report(model, X_test, Y_test)
print(f"Held-out macro-F1 at 2: {report.untuned:.3f} -> {report.tuned:.3f}")
print("Tags per row:", np.unique(model.predict(X_test).sum(axis=1)))

# %%
# The rarer tags gain the most.
_, (left, right) = plt.subplots(ncols=2, figsize=(9, 3.6), layout="constrained")
ConvergenceDisplay.from_estimator(model, ax=left)
for side in ("untuned", "tuned"):
    right.scatter(
        report.per_class["support"], report.per_class[f"f1_{side}"], label=side
    )
right.set(xlabel="Test rows with the tag", ylabel="F1 of the tag")
right.legend()
plt.show()
