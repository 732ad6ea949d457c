"""The paper's weighted loss, and the sampling of plots for an epoch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from masksdm.model.dataset import SurveyDataset, compute_absence_weights


class WeightedLoss:
    """Binary cross-entropy in which a species' presences and absences have equal total weight.

    Without background points this is the paper's loss: with w = plot_count / presence_count, a
    presence has the weight w and an absence w / (w - 1).

    Args:
        plots: The training plots. Every species must have a presence.
        device: The device of the logits.
        importance_sampling: Whether to sample each plot in proportion to the norm of its weights,
            and divide its weights by the same factor. The expected loss is unchanged, but its
            variance is much lower, since a few plots with rare species cause most of it.
    """

    def __init__(
        self, plots: SurveyDataset, device: torch.device, *, importance_sampling: bool
    ) -> None:
        plot_count = len(plots.presences)
        plot_weights = compute_absence_weights(plots.is_background)
        absence_totals = np.array([plot_weights[~column].sum() for column in plots.presences.T])
        self.presences = torch.from_numpy(plots.presences).to(device)
        self.presence_weights, self.absence_weights, self.plot_weights = (
            torch.tensor(weights, dtype=torch.float32, device=device)
            for weights in (
                plot_count / plots.presences.sum(axis=0),
                np.where(absence_totals > 0, plot_count, 0) / np.maximum(absence_totals, 1e-12),
                plot_weights,
            )
        )
        self.importance_sampling = importance_sampling
        # The expected number of times that each plot is sampled in an epoch.
        self.sampling_rates = torch.ones(plot_count, device=device)
        if importance_sampling:
            # Chunks avoid allocating a float matrix of shape (plot_count, species_count).
            chunks = torch.split(torch.arange(plot_count, device=device), 1024)
            norms = torch.cat([self._get_weights(rows).square().sum(1).sqrt() for rows in chunks])
            self.sampling_rates = norms / norms.mean()

    def sample_epoch(self, generator: torch.Generator) -> Tensor:
        """Return the row indices of one epoch in random order, shape (plot_count,)."""
        rates = self.sampling_rates
        if self.importance_sampling:
            return torch.multinomial(rates, len(rates), replacement=True, generator=generator)
        return torch.randperm(len(rates), generator=generator, device=rates.device)

    def __call__(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Return the mean loss of `logits`, shape (row_count, species_count), at indices `rows`."""
        weights = self._get_weights(rows) / self.sampling_rates[rows, None]
        return functional.binary_cross_entropy_with_logits(
            logits, self.presences[rows].float(), weights
        )

    def _get_weights(self, rows: Tensor) -> Tensor:
        absence_weights = self.plot_weights[rows, None] * self.absence_weights
        return torch.where(self.presences[rows], self.presence_weights, absence_weights)
