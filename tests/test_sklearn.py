"""The adapter is a scikit-learn estimator, with the answers of scikit-learn's exact PCA."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn import decomposition
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import streampca
from streampca.sklearn import PCA

RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(200, 3)) * [9, 5, 3]) @ RNG.normal(size=(3, 8)) + RNG.normal(size=(200, 8)) + 10
TABLE = pd.DataFrame(ROWS, columns=list("abcdefgh"), index=range(100, 300))


def exact(count=None, **parameters):
    return decomposition.PCA(count, svd_solver="full", **parameters)


@estimator_checks.parametrize_with_checks([PCA(), PCA(1, standardize=True, whiten=True)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_scikit_learns_checks_of_names_and_outputs(check):
    check("PCA", PCA())


def test_the_parameters_are_those_of_the_core():
    assert PCA().get_params() == {name: value for name, value in vars(streampca.PCA()).items() if name[0] != "_"}


@pytest.mark.parametrize("count", [3, 0.9, "mle", None])
@pytest.mark.parametrize("whiten", [False, True])
def test_results_equal_scikit_learns(count, whiten):
    ours, theirs = PCA(count, whiten=whiten).fit(ROWS), exact(count, whiten=whiten).fit(ROWS)
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_", "noise_variance_", "mean_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6)
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=1e-6)
    np.testing.assert_allclose(scores := ours.transform(ROWS), theirs.transform(ROWS), atol=1e-6)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-6)
    # With whiten, scikit-learn's covariance is no longer that of the data.
    np.testing.assert_allclose(ours.get_precision(), exact(count).fit(ROWS).get_precision(), atol=1e-6)
    np.testing.assert_allclose(ours.score_samples(ROWS), exact(count).fit(ROWS).score_samples(ROWS), rtol=1e-6)


@pytest.mark.parametrize("parameters", [{"standardize": True}, {"center": False}])
def test_the_score_is_a_density_over_the_data_as_given(parameters):
    mean = ROWS.mean(0) * parameters.get("center", True)
    normal = scipy.stats.multivariate_normal(mean, (ROWS - mean).T @ (ROWS - mean) / 199)
    np.testing.assert_allclose(PCA(**parameters).fit(ROWS).score_samples(ROWS), normal.logpdf(ROWS), rtol=1e-6)


def test_a_score_that_would_skip_the_reading_options_is_refused():
    with pytest.raises(streampca.UsageError, match="steps along time"):
        PCA(2).fit(streampca.open(ROWS, normalize="zscore")).score(ROWS)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "dask-svd"])
def test_components_of_no_variance_do_not_depend_on_rounding(solver):
    rows = ROWS[:4].repeat(2, axis=0)
    found, expected = PCA(solver=solver).fit(rows[::-1]).components_, PCA().fit(rows).components_
    np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_allclose(found @ found.T, np.eye(8), atol=1e-12)
    np.testing.assert_allclose((rows - rows.mean(0)) @ found[3:].T, 0, atol=1e-9)


def test_grid_searches():
    assert GridSearchCV(PCA(), {"n_components": [1, 2, 3, 6]}).fit(ROWS).best_params_ == {"n_components": 3}
    searches = [
        GridSearchCV(make_pipeline(step, LogisticRegression(max_iter=500)), {"pca__n_components": [1, 3]}, cv=3)
        for step in (PCA(), exact())
    ]
    ours, theirs = (search.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"] for search in searches)
    np.testing.assert_allclose(ours, theirs)


def test_tables_keep_their_labels():
    model = PCA(2).set_output(transform="pandas")
    pd.testing.assert_frame_equal(
        model.fit_transform(TABLE), exact(2).set_output(transform="pandas").fit_transform(TABLE)
    )
    assert list(model.feature_names_in_) == list(TABLE)
    with pytest.raises(ValueError, match="same order"):
        model.transform(TABLE.iloc[:, ::-1])


def test_partial_fit_from_one_row_up_and_with_a_new_count():
    model = PCA(2).partial_fit(ROWS[:1]).partial_fit(ROWS[1:50]).set_params(n_components=4).partial_fit(ROWS[50:])
    np.testing.assert_allclose(model.explained_variance_, exact(4).fit(ROWS).explained_variance_, rtol=1e-6)
    assert list(model.get_feature_names_out()) == ["pca0", "pca1", "pca2", "pca3"]


def test_what_is_not_in_memory_is_streamed(tmp_path):
    expected = exact(2).fit_transform(ROWS)
    with h5py.File(path := tmp_path / "rows.h5", "w") as file:
        file["rows"] = ROWS
    with h5py.File(path) as file:
        for data in (path, [str(path)], file["rows"], streampca.open(ROWS.reshape(20, 10, 8), features=2)):
            model = PCA(2).fit(TABLE)
            np.testing.assert_allclose(model.fit_transform(data), expected, atol=1e-6)
            assert not hasattr(model, "feature_names_in_")
    np.testing.assert_allclose(PCA(2).fit(iter(np.split(ROWS, 4))).transform(ROWS), expected, atol=1e-6)


def test_a_failed_fit_is_not_a_fit():
    model = PCA(9)
    with pytest.raises(ValueError, match="9"):
        model.fit(ROWS)
    with pytest.raises(NotFittedError):
        model.transform(ROWS)


def test_only_the_adapter_needs_scikit_learn_and_it_names_the_extra():
    code = (
        "import sys; sys.modules['sklearn'] = None; import streampca\n"
        "print(streampca.PCA(1).fit([[0, 0], [2, 0]]).explained_variance_); streampca.sklearn"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout == "[2.]\n"
    assert "pip install '.[sklearn]'" in process.stderr.splitlines()[-1]
