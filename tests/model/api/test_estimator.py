import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from polylogit import Model, PolylogitError, SoftmaxRegression, sigmoid

X = np.array([[0, 0, 0, 0, 1, 1, 1, 1]], float).T
Y = list("aabcabcc")
SHARES = [[1 / 2, 1 / 4, 1 / 4], [1 / 4, 1 / 4, 1 / 2]]


@pytest.fixture
def saved(tmp_path):
    def save(estimator):
        estimator.to_onnx(tmp_path / "model.onnx")
        return Model.load(tmp_path / "model.onnx")

    return save


@parametrize_with_checks([SoftmaxRegression(), SoftmaxRegression(0.01, l1_ratio=0.5, standardize=False)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(PolynomialFeatures(), SoftmaxRegression())
    grid = {"softmaxregression__alpha": [1e-3, 10], "softmaxregression__l1_ratio": [0, 1]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3).fit(*load_iris(return_X_y=True))
    assert search.best_params_["softmaxregression__alpha"] == 1e-3
    assert search.best_score_ > -0.15


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e6), (1e-6, 0), (1, 1.7e9)])
def test_the_saved_file_gives_the_shares_in_any_units(saved, scale, shift):
    x = X * scale + shift
    estimator = SoftmaxRegression(alpha=0).fit(x, Y)
    np.testing.assert_allclose(estimator.predict_proba(x[[0, -1]]), SHARES, atol=1e-6)
    np.testing.assert_allclose(saved(estimator).predict_proba(x[[0, -1]]), SHARES, atol=1e-5)


def test_a_far_row_is_certain_and_not_nan(saved):
    estimator = SoftmaxRegression(alpha=0).fit(X, Y)
    for model in estimator, saved(estimator):
        np.testing.assert_allclose(model.predict_proba(np.array([[2000.0]])), [[0, 0, 1]], atol=1e-12)


def test_a_weight_is_a_number_of_rows():
    estimator = SoftmaxRegression(alpha=0).fit(X, Y, [3, 1, 1, 1, 1, 1, 1, 0])
    np.testing.assert_allclose(
        estimator.predict_proba([[0], [1]]), [[2 / 3, 1 / 6, 1 / 6], [1 / 3] * 3], atol=1e-12
    )


def test_a_class_weight_multiplies_its_rows():
    estimator = SoftmaxRegression(alpha=0, class_weight={"b": 5}).fit(X, Y)
    np.testing.assert_allclose(estimator.predict_proba([[0]]), [[2 / 8, 5 / 8, 1 / 8]], atol=1e-12)


def test_separation_is_a_warning():
    with pytest.warns(ConvergenceWarning, match="separated by 'c1'"):
        estimator = SoftmaxRegression(alpha=0).fit([[-3], [-2], [-0.5], [0.5], [2], [3]], [0, 0, 1, 1, 2, 2])
    assert not estimator.converged_


@pytest.mark.parametrize("alpha", [1e-4, "auto"])
def test_a_lone_row_a_constant_and_a_duplicate_all_train(problem, alpha):
    x, y = problem(columns=2)
    y[-1] = 3
    estimator = SoftmaxRegression(alpha).fit(np.c_[x, np.full(200, 0.1), x[:, 0]], y)
    assert estimator.converged_ and estimator.coef_.shape == (4, 4)
    assert not estimator.coef_[:, 2].any()
    np.testing.assert_allclose(estimator.coef_[:, 0], estimator.coef_[:, 3], atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-4, "auto"])
@pytest.mark.parametrize("intercept", [True, False])
def test_with_no_information_it_gives_the_base_rates(alpha, intercept):
    estimator = SoftmaxRegression(alpha, fit_intercept=intercept).fit(np.zeros((40, 2)), [0, 1, 1, 1] * 10)
    np.testing.assert_allclose(estimator.predict_proba([[1, 1]]), [[0.25, 0.75] if intercept else [0.5, 0.5]])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, ["a"] * 8, "only one class"),
        (np.where(X, np.nan, X), Y, "'c1' holds NaN"),
        (X, np.full((8, 2), 0.7), "summing to 1"),
    ],
)
def test_bad_input_is_refused(x, y, message):
    with pytest.raises(PolylogitError, match=message):
        SoftmaxRegression().fit(x, y)


def test_two_classes_are_the_sigmoid_model(problem):
    x, y = problem(classes=2)
    y = 2 * y - 1
    estimator = SoftmaxRegression(alpha=0).fit(x, y)
    z = x @ (estimator.coef_[1] - estimator.coef_[0]) + estimator.intercept_[1] - estimator.intercept_[0]
    assert estimator.objective_ == pytest.approx(np.log1p(np.exp(-y * z)).mean(), rel=1e-12)
    np.testing.assert_allclose(estimator.predict_proba(x)[:, 1], sigmoid(z))
    np.testing.assert_allclose(estimator.decision_function(x), z)


def test_distributions_are_recovered():
    estimator = SoftmaxRegression(alpha=0).fit([[0], [1]], np.array(SHARES))
    np.testing.assert_allclose(estimator.predict_proba([[0], [1]]), SHARES, atol=1e-12)


def test_the_same_data_give_the_same_model(problem):
    x, y = problem(30_000, 30, 5)
    first, again = (SoftmaxRegression().fit(x, y).coef_ for _ in range(2))
    np.testing.assert_array_equal(first, again)


@pytest.mark.parametrize(("density", "intercept"), [(None, True), (0.3, True), (None, False)])
def test_any_runtime_reads_the_file_on_plain_rows(problem, tmp_path, density, intercept):
    x, y = problem(density=density)
    estimator = SoftmaxRegression(np.float32(0.01), fit_intercept=intercept).fit(x, y)
    estimator.to_onnx(tmp_path / "model.onnx")
    rows = (x.toarray() if density else x).astype(np.float32)
    (p,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"features": rows})
    np.testing.assert_allclose(p, estimator.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([1.0, -1.0], [-1, 1]), ([True, False], [False, True]), (["9", "10"], ["10", "9"])],
)
def test_the_file_keeps_names_and_labels(saved, labels, classes):
    frame = pd.DataFrame({"mass": [1.0, 2, 3, 4], "age": [5.0, 3, 6, 2]})
    estimator = SoftmaxRegression(0.1).fit(frame, labels * 2)
    model = saved(estimator)
    assert model.classes == classes and model.metrics["converged"]
    p = model.predict_proba([{"age": 5, "mass": None}])
    np.testing.assert_allclose(p, estimator.predict_proba(frame[:1].assign(mass=2.5)), atol=1e-6)


def test_saving_needs_a_fit_and_a_folder(tmp_path):
    with pytest.raises(NotFittedError):
        SoftmaxRegression().to_onnx(tmp_path / "model.onnx")
    with pytest.raises(PolylogitError, match="does not exist"):
        SoftmaxRegression().fit(X, Y).to_onnx(tmp_path / "absent" / "model.onnx")


def test_numbers_beyond_float32_are_refused_when_saving(tmp_path):
    x = np.array([[1, 1e60], [2, 3e60], [1, 2e60], [2, 1e60]])
    estimator = SoftmaxRegression(0.1).fit(x, [0, 1, 1, 0])
    with pytest.raises(PolylogitError, match="Column 'c2' has numbers beyond float32"):
        estimator.to_onnx(tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())
