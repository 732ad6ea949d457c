"""Intervals of skill metrics from a block bootstrap."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from masksdm.model.statistics.intervals import BlockBootstrap


def create_bootstrap(block_indices, replicate_count=200):
    counts = np.random.default_rng(0).poisson(size=(replicate_count, block_indices.max() + 1))
    return BlockBootstrap(block_indices, counts.astype(float))


@pytest.mark.parametrize(("correct_count", "presence_count"), [(5, 5), (0, 5), (60, 80)])
def test_independent_plots_give_the_wilson_interval(correct_count, presence_count):
    rows = np.arange(200)
    sensitivity, _, _ = create_bootstrap(rows, 5000).compute_threshold_skill_intervals(
        rows < correct_count, rows < presence_count, np.ones(200)
    )
    expected = binomtest(correct_count, presence_count).proportion_ci(method="wilson")
    assert sensitivity == pytest.approx(tuple(expected), abs=0.005)


def test_intervals_cover_the_truth_when_plots_in_a_block_are_correlated():
    rng, blocks, weights = np.random.default_rng(0), np.arange(600) // 20, np.ones(600)
    # Each class has scores of variance 1, and their means differ by 1.5.
    auc, rate = norm.cdf(1.5 / np.sqrt(2)), norm.cdf(0.75)
    truth = np.array([auc, rate, rate, 2 * rate - 1])
    coverages = []
    for bootstrap in create_bootstrap(blocks), create_bootstrap(np.arange(600)):
        intervals = []
        for _ in range(150):
            is_present = rng.random(600) < rng.beta(0.5, 1.5, 30)[blocks]
            noise = (rng.normal(size=30)[blocks] + rng.normal(size=600)) / np.sqrt(2)
            scores = 1.5 * is_present + noise
            intervals.append(
                [
                    bootstrap.compute_auc_interval(scores, is_present, weights),
                    *bootstrap.compute_threshold_skill_intervals(
                        scores > 0.75, is_present, weights
                    ),
                ]
            )
        lows, highs = np.moveaxis(intervals, 2, 0)
        coverages.append(((lows <= truth) & (truth <= highs)).mean(axis=0))
    assert (coverages[0] > 0.9).all(), coverages
    assert (coverages[1] < 0.9).all(), coverages


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 6), st.sampled_from([-9, 0, 9]))
def test_an_interval_has_a_width_and_holds_its_estimate(seed, block_count, level_count, shift):
    rng, is_present = np.random.default_rng(seed), np.arange(30) < 5
    scores, weights = (
        rng.integers(level_count, size=30) + shift * is_present,
        rng.choice([1, 3], 30),
    )
    bootstrap, is_predicted = create_bootstrap(rng.integers(block_count, size=30)), scores > 1
    sensitivity = is_predicted[:5].mean()
    specificity = np.average(~is_predicted[5:], weights=weights[5:])
    auc = roc_auc_score(is_present, scores, sample_weight=np.where(is_present, 1, weights))
    intervals = (
        bootstrap.compute_auc_interval(scores, is_present, weights),
        *bootstrap.compute_threshold_skill_intervals(is_predicted, is_present, weights),
    )
    values = auc, sensitivity, specificity, sensitivity + specificity - 1
    for value, (low, high) in zip(values, intervals, strict=True):
        assert -1 - 1e-9 <= low <= value + 1e-9
        assert value - 1e-9 <= high <= 1 + 1e-9
        assert high - low > 0.01
