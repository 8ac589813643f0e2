"""Frank-Wolfe on probabilities that you already have."""

from skordinal._rules import RandomizedMatrixClassifier, RandomizedWeightedClassifier
from skordinal._stored import pickle_under
from skordinal.frank_wolfe._functions import (
    find_classifier_using_fw,
    predict_using_randomized_weighted_classifier,
)
from skordinal.frank_wolfe._wrappers import FrankWolfeWrapper, make_frank_wolfe_wrapper
from skordinal.frank_wolfe._wrappers import ready_made as _make

find_classifier_optimizing_macro_precision_using_fw = _make("macro", "precision")
find_classifier_optimizing_micro_precision_using_fw = _make("micro", "precision")
find_classifier_optimizing_macro_recall_using_fw = _make("macro", "recall")
find_classifier_optimizing_micro_recall_using_fw = _make("micro", "recall")
find_classifier_optimizing_macro_f1_score_using_fw = _make("macro", "f1_score")
find_classifier_optimizing_micro_f1_score_using_fw = _make("micro", "f1_score")
find_classifier_optimizing_macro_jaccard_score_using_fw = _make(
    "macro", "jaccard_score"
)
find_classifier_optimizing_micro_jaccard_score_using_fw = _make(
    "micro", "jaccard_score"
)
find_classifier_optimizing_macro_balanced_accuracy_using_fw = _make(
    "macro", "balanced_accuracy"
)
find_classifier_optimizing_micro_balanced_accuracy_using_fw = _make(
    "micro", "balanced_accuracy"
)
find_classifier_optimizing_macro_gmean_using_fw = _make("macro", "gmean")
find_classifier_optimizing_micro_gmean_using_fw = _make("micro", "gmean")
find_classifier_optimizing_macro_hmean_using_fw = _make("macro", "hmean")
find_classifier_optimizing_micro_hmean_using_fw = _make("micro", "hmean")

__all__ = [
    "RandomizedWeightedClassifier",
    "find_classifier_optimizing_macro_balanced_accuracy_using_fw",
    "find_classifier_optimizing_macro_f1_score_using_fw",
    "find_classifier_optimizing_macro_gmean_using_fw",
    "find_classifier_optimizing_macro_hmean_using_fw",
    "find_classifier_optimizing_macro_jaccard_score_using_fw",
    "find_classifier_optimizing_macro_precision_using_fw",
    "find_classifier_optimizing_macro_recall_using_fw",
    "find_classifier_optimizing_micro_balanced_accuracy_using_fw",
    "find_classifier_optimizing_micro_f1_score_using_fw",
    "find_classifier_optimizing_micro_gmean_using_fw",
    "find_classifier_optimizing_micro_hmean_using_fw",
    "find_classifier_optimizing_micro_jaccard_score_using_fw",
    "find_classifier_optimizing_micro_precision_using_fw",
    "find_classifier_optimizing_micro_recall_using_fw",
    "find_classifier_using_fw",
    "make_frank_wolfe_wrapper",
    "predict_using_randomized_weighted_classifier",
]

# Users get instances of the last two, and never construct them.
pickle_under(
    __name__,
    RandomizedWeightedClassifier,
    RandomizedMatrixClassifier,
    FrankWolfeWrapper,
)
