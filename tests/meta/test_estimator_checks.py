from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from skordinal import FrankWolfeMetricClassifier

MODELS = [
    FrankWolfeMetricClassifier(LogisticRegression()),
    FrankWolfeMetricClassifier(DecisionTreeClassifier(random_state=0)),
]


@parametrize_with_checks(MODELS)
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_no_tag_excuses_a_check():
    for model in MODELS:
        tags = get_tags(model)
        assert not tags.non_deterministic
        assert not tags.no_validation
        assert not tags._skip_test
        assert not tags.classifier_tags.poor_score
    assert get_tags(MODELS[1]).classifier_tags.multi_label
