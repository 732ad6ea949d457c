import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from helpers import create_random_network
from masksdm.common import Variable
from masksdm.model.dataset import FIRST_FOLD, SurveyDataset
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import InputLayout
from masksdm.model.training.transfer import fit_heads, fit_logistic_regression


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), slope=st.floats(0, 30), initial=st.floats(-3, 3))
def test_newtons_method_agrees_with_scikit_learn_from_any_start(seed, slope, initial):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(80, 3)), rng.uniform(0.1, 2, 80)
    labels = rng.logistic(size=80) < slope * values[:, 0]
    expected = LogisticRegression(C=1, tol=1e-9).fit(values, labels, weights)
    actual = fit_logistic_regression(
        torch.tensor(np.column_stack([values, np.ones(80)])).float(),
        torch.zeros(80),
        torch.tensor(labels),
        torch.tensor(weights).float(),
        torch.full((4,), initial),
    )
    np.testing.assert_allclose(actual, [*expected.coef_[0], *expected.intercept_], atol=5e-3)


@pytest.fixture(scope="module")
def engine():
    return Engine([create_random_network(InputLayout(2), "resnet", seed) for seed in (0, 1)])


def fit_species(engine, values, presences):
    """Fit with the plots in two alternating folds."""
    count = len(values)
    labels = (FIRST_FOLD + np.arange(count) % 2).astype(np.uint8)
    dataset = SurveyDataset(values, presences, labels, np.zeros((count, 2)), np.zeros(count, bool))
    return fit_heads(
        engine,
        dataset,
        np.ones(count),
        variables=[Variable(name=name, group=name) for name in "ab"],
        trained_species=range(3),
        fold_count=2,
        seed=0,
        on_progress=lambda fraction: None,
    )


@pytest.fixture
def values():
    return np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)


def test_a_folds_heads_do_not_depend_on_that_folds_presences(engine, values):
    # With one variable that has values, no mask can differ between the two fits.
    values[:, 1] = np.nan
    presences = values[:, :1] > 1
    changed = presences.copy()
    changed[::2] = presences[::2][::-1]
    first, second = (fit_species(engine, values, array) for array in (presences, changed))
    np.testing.assert_allclose(first[1], second[1], atol=0.15)
    assert np.abs(first[[0, 2]] - second[[0, 2]]).max(axis=(2, 3)).min() > 0.3


def test_a_head_is_the_same_alone_and_with_other_species(engine, values):
    presences = values > 1
    np.testing.assert_allclose(
        fit_species(engine, values, presences)[:, :, 1],
        fit_species(engine, values, presences[:, 1:])[:, :, 0],
        atol=1e-5,
    )
