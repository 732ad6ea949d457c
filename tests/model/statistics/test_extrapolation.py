"""The bounds around the training conditions, and the dissimilarity index."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from masksdm.common import Variable
from masksdm.model.checkpoint import TrainedVariable
from masksdm.model.statistics.applicability import (
    PlotSpace,
    compute_index_threshold,
    compute_permutation_importance,
)
from masksdm.model.statistics.extrapolation import compute_bounds, compute_out_of_bounds_mask

NUMERIC = [Variable(name=name, group="g") for name in "abc"]


def create_variable(values, **attributes):
    percentiles = np.percentile(np.array(values, float), range(101)).tolist()
    return TrainedVariable(
        name="v", group="g", mean=0, std=1, percentiles=percentiles, **attributes
    )


def compute_mask(variables, rows):
    return compute_out_of_bounds_mask(variables, torch.tensor(rows, dtype=torch.float32)).tolist()


def compute_index(variables, plots, rows, weights=None):
    plots, rows = (torch.tensor(np.array(values), dtype=torch.float32) for values in (plots, rows))
    space = PlotSpace.from_plots(variables, plots, torch.tensor(weights or [1.0] * len(variables)))
    return space.compute_index(variables, rows).numpy()


def test_bounds_lie_half_a_central_range_beyond_it():
    assert compute_bounds(create_variable(range(101))) == (1 - 49, 99 + 49)


def test_an_outlier_moves_only_its_own_bound():
    low, high = compute_bounds(create_variable([*range(100), 500]))
    assert (low, high) == (1 - 49, 500 + 25)


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=300))
def test_no_training_plot_is_out_of_bounds(values):
    assert not any(compute_mask([create_variable(values)], [[value] for value in values]))


def test_any_other_value_of_a_constant_is_out_of_bounds():
    constant = create_variable([np.float32(0.1)] * 3)
    assert compute_mask([constant], [[0.1], [0.2], [np.nan]]) == [False, True, False]


def test_classes_and_vectors_have_no_bounds():
    numeric = create_variable([0, 1])
    variables = [numeric, replace(numeric, classes=[0, 1]), replace(numeric, size=2)]
    assert compute_mask(variables, [[0, 9, 9, 9], [9, 0, 0, 0]]) == [False, True]
    assert compute_mask(variables[2:], [[9, 9]]) == [False]


@given(st.integers(0, 1000))
def test_index_is_the_weighted_nearest_distance_over_the_mean_distance(seed):
    rng = np.random.default_rng(seed)
    plots, rows = rng.normal(5, [1, 10, 100], (40, 3)), rng.normal(5, [3, 30, 300], (20, 3))
    weights = rng.uniform(0.1, 1, 3)
    scales = weights / plots.std(axis=0)
    expected = cdist(rows * scales, plots * scales).min(axis=1) / pdist(plots * scales).mean()
    index = compute_index(NUMERIC, plots, rows, weights.tolist())
    np.testing.assert_allclose(index, expected, atol=1e-3)


def test_a_row_with_gaps_is_compared_in_its_other_variables():
    # The plots are 2 standard deviations apart in each variable, and the row is 4 from the nearest.
    rows = [[5, 5, 5], [5, np.nan, np.nan], [np.nan] * 3]
    np.testing.assert_allclose(
        compute_index(NUMERIC, [[-1] * 3, [1] * 3], rows), [2, 2, np.nan], rtol=1e-3
    )


def test_a_plot_with_gaps_is_not_close_to_everything():
    plots = [[-1, -1], [1, 1], [0, np.nan]]
    assert (compute_index(NUMERIC[:2], plots, [[0, 0], [0, 9]]) > [0.3, 2]).all()


def test_all_other_classes_are_equally_distant():
    variable = Variable(name="soil", group="g", categorical=True, classes=[1, 2, 900])
    index = compute_index([variable], [[1], [2], [900]], [[900], [3], [5000]])
    np.testing.assert_allclose(index, [0, 1, 1], atol=1e-3)


@pytest.mark.parametrize(
    ("indices", "expected"), [([1, 2, 3, 4, 50], 7), ([1, 2, 3, 4, 5], 5), ([0, 0, np.nan], 0.05)]
)
def test_threshold_is_the_upper_whisker(indices, expected):
    assert compute_index_threshold(torch.tensor(indices).float()) == pytest.approx(expected)


def test_importance_is_proportional_to_a_linear_effect():
    features = torch.randn(5000, 3, generator=torch.Generator().manual_seed(0))
    effects = torch.tensor([[2.0], [-1], [0]])
    importance = compute_permutation_importance(NUMERIC, features, lambda rows: rows @ effects)
    np.testing.assert_allclose(importance / 2**0.5, [2, 1, 0], rtol=0.05)
