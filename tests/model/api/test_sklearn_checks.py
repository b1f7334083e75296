"""scikit-learn's own checks of `TableClassifier`."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from polylogit import TableClassifier
from tests.support.warning_filters import allows

pytestmark = pytest.mark.slow


def expected_failures(estimator):
    if estimator.alpha != "auto":
        return {}
    reason = "validation chooses alpha, and a row that is repeated falls in other folds than a weighted one"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [TableClassifier(), TableClassifier(alpha=0.01)], expected_failed_checks=expected_failures
)
@allows("class_never_predicted", "label_leak", "labels_no_better", "model_no_better")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@allows("class_never_predicted", "model_no_better")
def test_column_names_are_checked_as_scikit_learn_checks_them():
    check_dataframe_column_names_consistency("TableClassifier", TableClassifier())
