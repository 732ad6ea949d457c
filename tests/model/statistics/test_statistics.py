"""Thresholds, calibration, skill, MESS and Shapley values, on arrays."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, precision_recall_curve, roc_curve

from masksdm.model.checkpoint import TrainedVariable
from masksdm.model.statistics.calibration import (
    compute_probabilities,
    compute_threshold_intervals,
    compute_thresholds,
    fit_logistic,
    has_enough_of_both_classes,
)
from masksdm.model.statistics.metrics import compute_boyce_index, compute_sensitivity_specificity
from masksdm.model.statistics.novelty import compute_similarity
from masksdm.model.statistics.shapley import ShapleyGame


@st.composite
def draw_plots(draw):
    generator = np.random.default_rng(draw(st.integers(0, 2**16)))
    scores = generator.random(draw(st.integers(30, 300))).round(draw(st.sampled_from([1, 6])))
    is_present = generator.random(len(scores)) < scores ** draw(st.sampled_from([0.5, 3]))
    assume(has_enough_of_both_classes(is_present))
    weights = generator.choice([1, draw(st.sampled_from([1, 0.2]))], len(scores)).astype(float)
    return scores.astype(np.float32), is_present, weights


@given(draw_plots())
def test_thresholds_and_tss_match_scikit_learn(case):
    scores, is_present, weights = case
    max_tss, p10, min_presence, max_f1 = compute_thresholds(scores, is_present, weights)
    weighting = {"sample_weight": np.where(is_present, 1, weights)}
    false_rate, true_rate, _ = roc_curve(is_present, scores, **weighting)
    tss = balanced_accuracy_score(is_present, scores >= max_tss, adjusted=True, **weighting)
    assert tss == pytest.approx((true_rate - false_rate).max())
    assert sum(
        compute_sensitivity_specificity(scores >= max_tss, is_present, weights)
    ) - 1 == pytest.approx(tss)
    precision, recall, _ = precision_recall_curve(is_present, scores, **weighting)
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-12)).max()
    assert f1_score(is_present, scores >= max_f1, **weighting) == pytest.approx(best)
    assert min_presence == scores[is_present].min()
    assert (scores[is_present] < p10).sum() <= np.ceil(0.1 * is_present.sum())
    assert (scores[is_present] <= p10).mean() >= 0.1


def sample_binormal_scores(presence_count, seed):
    """Logits with the means 2 and -1 and equal variances, for which TSS peaks at the logit 0.5."""
    is_present = np.arange(presence_count + 5000) < presence_count
    logits = np.random.default_rng(seed).normal(np.where(is_present, 2, -1), 1.7)
    return expit(logits).astype(np.float32), is_present, np.ones(len(logits))


def test_a_smoothed_threshold_converges_to_the_optimum_and_is_stable_with_few_presences():
    max_tss = compute_thresholds(*sample_binormal_scores(5000, 0), is_smoothed=True)[0]
    assert max_tss == pytest.approx(expit(0.5), abs=0.02)
    samples = [sample_binormal_scores(10, seed) for seed in range(20)]
    raw, smoothed = (
        np.std([compute_thresholds(*sample, is_smoothed=flag)[0] for sample in samples])
        for flag in (False, True)
    )
    assert smoothed < raw / 3


def test_threshold_intervals_match_a_bootstrap_that_refits_each_replicate():
    scores, is_present, weights = (array[:600] for array in sample_binormal_scores(80, 0))
    rng = np.random.default_rng(0)
    blocks, counts = rng.integers(0, 30, 600), rng.poisson(size=(200, 30))
    replicates = [np.arange(600).repeat(row[blocks]) for row in counts]
    thresholds = [compute_thresholds(scores[r], is_present[r], weights[r]) for r in replicates]
    actual = compute_threshold_intervals(scores, is_present, weights, blocks, 1.0 * counts)
    np.testing.assert_allclose(actual, np.quantile(thresholds, [0.025, 0.975], axis=0), atol=0.03)


def test_four_presences_give_no_threshold():
    scores = np.linspace(0, 1, 50, dtype=np.float32)
    assert np.isnan(compute_thresholds(scores, np.arange(50) >= 46, np.ones(50))).all()


def test_with_many_plots_calibration_is_scikit_learns_logistic_regression():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, 50_000)
    is_present, scores = (
        generator.random(50_000) < expit(0.6 * logits - 2),
        expit(logits).astype(np.float32),
    )
    coefficients = fit_logistic(scores, is_present, 0.3).astype(np.float32)
    expected = (
        LogisticRegression(C=1e9).fit(logits[:, None], is_present).predict_proba(logits[:, None])
    )
    np.testing.assert_allclose(
        compute_probabilities(torch.tensor(scores), *torch.tensor(coefficients)),
        expected[:, 1],
        atol=2e-3,
    )


def test_without_a_presence_calibration_stays_near_the_training_prevalence():
    scores = np.full(20, 0.5, dtype=np.float32)
    slope, intercept = fit_logistic(scores, np.zeros(20, bool), 0.001)
    assert (slope, intercept) == pytest.approx((1, logit(0.001)), abs=0.05)
    extremes = compute_probabilities(
        torch.tensor([[0.0], [1.0]]), *torch.tensor([slope, intercept])
    )
    np.testing.assert_allclose(extremes[:, 0], [0, 1], atol=1e-3)


def test_boyce_is_one_where_presences_grow_denser_with_the_score():
    all_scores = np.linspace(0, 1, 5000, dtype=np.float32)
    assert compute_boyce_index(np.sqrt(all_scores), all_scores) == pytest.approx(1, abs=1e-3)
    assert compute_boyce_index(1 - np.sqrt(all_scores), all_scores) == pytest.approx(-1, abs=1e-3)
    assert np.isnan(compute_boyce_index(np.ones(9, np.float32), np.ones(99, np.float32)))


def create_trained_variable(values, **details):
    percentiles = np.percentile(np.float32(values).astype(float), range(101)).tolist()
    return TrainedVariable(name="a", group="g", mean=0, std=1, percentiles=percentiles, **details)


@pytest.mark.parametrize(
    ("training", "value", "expected"),
    [
        *((range(10, 31), *pair) for pair in [(20, 100), (15, 50), (28, 20), (10, 0), (30, 0)]),
        (range(10, 31), 5, -25),  # a quarter of the range below it
        (range(10, 31), 70, -200),
        ([0] * 800 + [10] * 200, 5, 40),  # 80% lie below
        ([0] * 800 + [10] * 200, 0, 0),
        ([3, 3], 3, 100),
        ([3, 3], 4, -100),
        ([3, 4], np.nan, np.nan),
    ],
)
def test_mess_matches_worked_examples(training, value, expected):
    actual = compute_similarity(create_trained_variable(training), torch.tensor([value]).float())
    np.testing.assert_allclose(actual, [expected], atol=1 if expected == 40 else 1e-3)


@given(st.integers(0, 2**16))
def test_mess_from_percentiles_is_within_two_of_mess_from_all_plots(seed):
    generator = np.random.default_rng(seed)
    training, values = (generator.lognormal(size=n).astype(np.float32) for n in (5000, 200))
    below = 100 * (training < values[:, None]).mean(axis=1)
    is_inside = (below > 0) & (below < 100)
    actual = compute_similarity(create_trained_variable(training), torch.tensor(values)).numpy()
    assert ((actual < 0) == ~is_inside).all()
    expected = 2 * np.minimum(below, 100 - below)
    np.testing.assert_allclose(actual[is_inside], expected[is_inside], atol=2.1)


def test_an_unseen_class_is_novel():
    variable = create_trained_variable([1, 5], categorical=True, classes=[1, 5])
    np.testing.assert_equal(
        compute_similarity(variable, torch.tensor([5, 3, np.nan])).numpy(), [100, -100, np.nan]
    )


@given(st.integers(1, 5), st.integers(0, 2**16))
def test_exact_shapley_values_are_the_mean_gain_over_all_orders(player_count, seed):
    game, generator = ShapleyGame.from_player_count(player_count, 8), np.random.default_rng(seed)
    payoffs = {
        frozenset(np.flatnonzero(coalition)): generator.random() for coalition in game.coalitions
    }
    gains = [
        [
            payoffs[frozenset(order[: order.index(p) + 1])]
            - payoffs[frozenset(order[: order.index(p)])]
            for p in range(player_count)
        ]
        for order in permutations(range(player_count))
    ]
    [values] = game.compute_values(torch.tensor(list(payoffs.values()), dtype=torch.float64))
    np.testing.assert_allclose(values, np.mean(gains, axis=0), atol=1e-12)


def test_sampled_shapley_values_sum_exactly_and_err_by_their_standard_errors():
    """A reward that needs every player of a set is divided equally among those players."""
    generator, game = np.random.default_rng(0), ShapleyGame.from_player_count(20, 64)
    required_players, rewards = generator.random((60, 20)) < 0.15, generator.normal(size=(60, 300))
    required_players[np.arange(60), generator.integers(20, size=60)] = True
    payoffs = (game.coalitions[:, None] >= required_players).all(axis=2) @ rewards
    values, errors = map(np.asarray, game.compute_values(torch.tensor(payoffs)))
    np.testing.assert_allclose(values.sum(axis=0), rewards.sum(axis=0), atol=1e-9)
    expected = (required_players / required_players.sum(axis=1, keepdims=True)).T @ rewards
    assert 0.7 < np.sqrt(np.square(values - expected).mean() / np.square(errors).mean()) < 1.4
