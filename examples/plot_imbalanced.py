"""
Imbalanced classes
==================

Fewer than 4% of the white wines are poor, and as few are excellent. Argmax nearly never
says so. G-mean, the geometric mean of the classes' recalls, is then close to 0.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import FrankWolfeMetricClassifier
from skordinal.datasets import load_wine_quality
from skordinal.inspection import ConfusionComparisonDisplay, decision_report

X, grade = load_wine_quality("white", return_X_y=True)
classes = ["poor", "ordinary", "excellent"]
y = np.array(classes)[np.digitize(grade, [5, 8])]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

base = make_pipeline(StandardScaler(), LogisticRegression())
model = FrankWolfeMetricClassifier(
    base, metric="gmean", classes=classes, random_state=0
)
model.fit(X_train, y_train)
print(decision_report(model, X_test, y_test))

# %%
# The rare classes are found, at the cost of mistakes on the common one.
ConfusionComparisonDisplay.from_estimator(model, X_test, y_test, normalize="true")
plt.show()
