import numpy as np
import pytest
import torch

from masksdm.model.dataset import SurveyDataset
from masksdm.model.training.loss import WeightedLoss


def create_loss(presences, is_background=None, *, importance_sampling=False):
    if is_background is None:
        is_background = np.zeros(len(presences), bool)
    plots = SurveyDataset(None, presences, None, None, is_background)
    return WeightedLoss(plots, torch.device("cpu"), importance_sampling=importance_sampling)


def measure_plot_weights(is_present, is_background=None):
    """Return each plot's weight. At logit 0, its gradient is weight / (2 * plot_count)."""
    plot_count = len(is_present)
    logits = torch.zeros(plot_count, 1, requires_grad=True)
    loss = create_loss(np.array(is_present, bool)[:, None], is_background)
    loss(logits, torch.arange(plot_count)).backward()
    return 2 * plot_count * logits.grad.abs().flatten()


def test_one_presence_in_four_plots_has_weight_4_and_each_absence_4_thirds():
    weights = measure_plot_weights([1, 0, 0, 0])
    np.testing.assert_allclose(weights, [4, 4 / 3, 4 / 3, 4 / 3], rtol=1e-6)


def test_sites_of_other_species_have_four_times_the_weight_of_the_background():
    is_background = np.arange(300) >= 100
    presence, *absences = measure_plot_weights([1] + [0] * 299, is_background).tolist()
    assert sum(absences) == pytest.approx(presence, rel=1e-4)
    # The presence site has the same absence weight as each of the 99 other sites.
    assert 100 * absences[0] / sum(absences[99:]) == pytest.approx(4, rel=1e-4)


def test_a_few_sites_of_other_species_do_not_outweigh_the_background():
    _, *absences = measure_plot_weights([1] + [0] * 299, np.arange(300) >= 10)
    assert sum(absences[:9]) < 0.1 * sum(absences[9:])


def test_importance_sampling_preserves_the_mean_loss_and_reduces_its_variance():
    generator = torch.Generator().manual_seed(0)
    presences = np.random.default_rng(0).random((2000, 4)) < [0.5, 0.1, 0.01, 0.005]
    logits = torch.randn(2000, 4, generator=generator)

    def compute_batch_losses(importance_sampling):
        loss = create_loss(presences, importance_sampling=importance_sampling)
        batches = (rows for _ in range(50) for rows in loss.sample_epoch(generator).split(100))
        return np.array([loss(logits[rows], rows) for rows in batches])

    uniform, weighted = compute_batch_losses(False), compute_batch_losses(True)
    assert weighted.mean() == pytest.approx(uniform.mean(), rel=0.01)
    assert weighted.std() < uniform.std() / 2
