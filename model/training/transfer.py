"""Fitting the heads of new species on a frozen encoder.

A head is a logistic regression on the embedding, under the random masks of training. Its Gaussian
prior comes from the heads of the trained species.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from masksdm.common import Variable, get_column_indices
from masksdm.model.dataset import FIRST_FOLD, SurveyDataset
from masksdm.model.inference.engine import Engine
from masksdm.model.training.settings import DEFAULT_MASKING

# Plots are repeated, each time with another mask, until a class has at least this many rows.
MIN_PRESENCE_ROW_COUNT, MIN_ABSENCE_ROW_COUNT = 512, 4096
# These three were chosen on validation plots. The prior's mean is a fraction of the trained heads'
# mean, and their covariance is shrunk towards a multiple of the identity.
PRIOR_MEAN_FRACTION, PRIOR_SHRINKAGE = 0.5, 0.8
# Absences that outweigh the presences rank locations better. Only the bias is then fitted with
# balanced weights.
MAX_ABSENCE_RATIO = 10
# The mean of a few heads describes those species, so it is averaged with this many zero heads.
ZERO_HEAD_COUNT = 10
# A head varies only along the directions in which the prior lets its logits vary most. This bounds
# the cost of a Newton step, whatever the token size.
MAX_RANK = 64
MAX_STEP_COUNT, MAX_HALVING_COUNT = 50, 20
# Newton's method stops once a step is expected to lower the loss by less than this fraction.
TOLERANCE = 1e-4


def fit_heads(
    engine: Engine,
    dataset: SurveyDataset,
    absence_weights: NDArray[np.float64],
    *,
    variables: Sequence[Variable],
    trained_species: Sequence[int],
    fold_count: int,
    seed: int,
    on_progress: Callable[[float], object],
) -> NDArray[np.float32]:
    """Fit a head for each member of `engine` and each species of `dataset`.

    Args:
        engine: The frozen networks.
        dataset: The plots, with all the networks' columns. Each species needs a presence and a
            weighted absence outside every fold.
        absence_weights: The relative weight of each plot as an absence, shape (plot_count,).
        variables: The networks' variables. One that has no value in any plot is always masked.
        trained_species: The network outputs whose heads define the prior.
        fold_count: The number of folds in `dataset.split_labels`.
        seed: The seed of the masks.
        on_progress: Receives the fraction of the work completed since the last call.

    Returns:
        Shape (1 + fold_count, member_count, species_count, token_size + 1), with the bias last: the
        heads that were fitted on all plots, and then those that were fitted without each fold.
    """
    species_count = dataset.presences.shape[1]
    shape = 1 + fold_count, engine.member_count, species_count, engine.architecture.token_size + 1
    heads = np.empty(shape, dtype=np.float32)
    measured = [
        variable
        for variable in variables
        if not np.isnan(dataset.values[:, get_column_indices(variables, [variable.name])]).all()
    ]
    columns = get_column_indices(variables, [variable.name for variable in measured])
    plot_masks = [np.ones(len(dataset.values), dtype=bool)]
    plot_masks += [dataset.split_labels != FIRST_FOLD + fold for fold in range(fold_count)]
    for member, network in enumerate(engine.networks):
        encoder = _MaskedEncoder(
            Engine([network], engine.backend), dataset.values[:, columns], measured, columns, seed
        )
        absence_rows, embeddings = encoder.encode_plots(absence_weights > 0, MIN_ABSENCE_ROW_COUNT)
        basis = _PriorBasis.from_heads(network.head.weight.data.cpu()[trained_species], embeddings)
        absence_features = basis.project_embeddings(embeddings)
        for species, is_present in enumerate(dataset.presences.T):
            presence_rows, embeddings = encoder.encode_plots(is_present, MIN_PRESENCE_ROW_COUNT)
            features = torch.cat([basis.project_embeddings(embeddings), absence_features])
            rows = np.concatenate([presence_rows, absence_rows])
            labels = np.arange(len(rows)) < len(presence_rows)
            weights = np.where(labels, 1, (absence_weights * ~is_present)[rows])
            initial = basis.mean
            for index, plot_mask in enumerate(plot_masks):
                coefficients = _fit_coefficients(
                    features, labels, weights * plot_mask[rows], rows, basis.mean, initial
                )
                heads[index, member, species] = basis.convert_to_head(coefficients).numpy()
                initial = initial if index else coefficients
            on_progress(1 / (engine.member_count * species_count))
    return heads


def _fit_coefficients(
    features: Tensor,
    labels: NDArray[np.bool_],
    weights: NDArray[np.float64],
    plot_indices: NDArray[np.intp],
    prior_mean: Tensor,
    initial: Tensor,
) -> Tensor:
    """Fit one head. `weights` are relative within each class, and 0 for the rows to ignore."""
    presence_count, absence_count = (
        np.count_nonzero(np.bincount(plot_indices, weights * mask)) for mask in (labels, ~labels)
    )
    # However often a presence is repeated, it is one observation.
    class_totals = np.where(labels, weights[labels].sum(), weights[~labels].sum())
    balanced = torch.from_numpy(presence_count * weights / class_totals).float()
    ratio = min(max(absence_count / presence_count, 1), MAX_ABSENCE_RATIO)
    is_present, bias_shift = torch.from_numpy(labels), torch.zeros(len(initial))
    bias_shift[-1] = math.log(ratio)
    coefficients = prior_mean + fit_logistic_regression(
        features,
        features @ prior_mean,
        is_present,
        balanced.where(is_present, ratio * balanced),
        initial - prior_mean - bias_shift,
    )
    coefficients[-1:] += fit_logistic_regression(
        features[:, -1:], features @ coefficients, is_present, balanced, bias_shift[-1:]
    )
    return coefficients


def fit_logistic_regression(
    features: Tensor, offsets: Tensor, labels: Tensor, weights: Tensor, initial: Tensor
) -> Tensor:
    """Return the posterior mode by Newton's method with backtracking, shape (feature_count,).

    Args:
        features: Shape (row_count, feature_count). The last column is 1, and its coefficient has a
            flat prior. The other coefficients have a standard normal prior.
        offsets: A fixed term of each row's logit, shape (row_count,).
        labels: Whether each row is a presence, shape (row_count,).
        weights: Each row's weight in the likelihood, shape (row_count,).
        initial: The coefficients to start from. They don't affect the result.
    """
    precisions, signs = torch.ones(len(initial)), torch.where(labels, -1.0, 1.0)
    precisions[-1] = 1e-6  # Keeps the Hessian invertible if every score saturates.

    def evaluate_loss(coefficients: Tensor) -> tuple[Tensor, Tensor]:
        margins = signs * offsets.addmv(features, coefficients)
        return weights @ functional.softplus(margins) + precisions @ coefficients**2 / 2, margins

    coefficients = initial
    loss, margins = evaluate_loss(coefficients)
    for _ in range(MAX_STEP_COUNT):
        errors = margins.sigmoid()
        gradient = (weights * signs * errors) @ features + precisions * coefficients
        hessian = (features.T * (weights * errors * (1 - errors))) @ features + precisions.diag()
        step = torch.linalg.solve(hessian, gradient)
        if gradient @ step < TOLERANCE * loss:
            return coefficients.sub(step)
        for _ in range(MAX_HALVING_COUNT):
            new_loss, margins = evaluate_loss(candidate := coefficients - step)
            if new_loss <= loss:
                break
            step /= 2
        coefficients, loss = candidate, new_loss
    return coefficients


@dataclass(frozen=True)
class _MaskedEncoder:
    """Encodes plots with one network. `values` holds the network's `columns` of `variables`."""

    engine: Engine
    values: NDArray[np.float32]
    variables: Sequence[Variable]
    columns: Sequence[int]
    seed: int

    def encode_plots(
        self, plot_mask: NDArray[np.bool_], min_row_count: int
    ) -> tuple[NDArray[np.intp], Tensor]:
        """Return each row's plot index, and its embedding (row_count, token_size) on the CPU."""
        rows = np.flatnonzero(plot_mask).repeat(math.ceil(min_row_count / plot_mask.sum()))
        # A new generator makes a species' masks independent of the species before it.
        generator = torch.Generator().manual_seed(self.seed)
        mask = DEFAULT_MASKING.create_sampler(self.variables, generator)(len(rows)).numpy()
        features = self.engine.backend.upload_batch(np.where(mask, np.nan, self.values[rows]))
        return rows, self.engine.encode(features, self.columns)[0].cpu()


@dataclass(frozen=True)
class _PriorBasis:
    """Coordinates in which the prior of a head's weights has the identity as its covariance.

    Attributes:
        centre: The mean embedding, shape (token_size,).
        directions: The weights that each coordinate stands for, shape (token_size, rank).
        mean: The prior's mean, and 0 for the bias, shape (rank + 1,).
    """

    centre: Tensor
    directions: Tensor
    mean: Tensor

    @classmethod
    def from_heads(cls, weights: Tensor, embeddings: Tensor) -> "_PriorBasis":
        """Create the basis from the trained heads' `weights`, shape (species_count, token_size)."""
        mean = PRIOR_MEAN_FRACTION * weights.sum(dim=0) / (len(weights) + ZERO_HEAD_COUNT)
        covariance = (weights - mean).T @ (weights - mean) / len(weights)
        isotropic = weights.square().mean() * torch.eye(len(mean))
        factor = torch.linalg.cholesky(covariance.lerp(isotropic, PRIOR_SHRINKAGE))
        rotation = torch.linalg.eigh((embeddings @ factor).T.cov()).eigenvectors[:, -MAX_RANK:]
        mean_coordinates = torch.linalg.solve(factor, mean) @ rotation
        return cls(
            embeddings.mean(dim=0), factor @ rotation, functional.pad(mean_coordinates, (0, 1))
        )

    def project_embeddings(self, embeddings: Tensor) -> Tensor:
        """Return the features of `fit_logistic_regression`, shape (row_count, rank + 1)."""
        return functional.pad((embeddings - self.centre) @ self.directions, (0, 1), value=1)

    def convert_to_head(self, coefficients: Tensor) -> Tensor:
        """Return the weights and then the bias that `coefficients` stand for."""
        weights = self.directions @ coefficients[:-1]
        return torch.cat([weights, coefficients[-1:] - weights @ self.centre])
