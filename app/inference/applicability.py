"""The area of applicability of a subset of variables, fitted on the plots stored with a model."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from masksdm.app.inference.cache import Cache, CacheBudget, Entry
from masksdm.app.inference.scorer import Scorer
from masksdm.common import LOCATION, MaskSDMError, format_name_list, get_column_indices
from masksdm.model.dataset import TRAIN, VALIDATION
from masksdm.model.held_out import MAX_TRAINING_SAMPLE_SIZE
from masksdm.model.statistics.applicability import (
    PlotSpace,
    compute_index_threshold,
    compute_permutation_importance,
)

IMPORTANCE_PLOT_COUNT, THRESHOLD_PLOT_COUNT = 256, 5000
_FIT_CACHE = Cache(128 * 2**20)


@dataclass(frozen=True)
class ApplicabilityFit:
    """What the dissimilarity index of a row is computed from, and compared with.

    Attributes:
        space: The training plots, on the model's device.
        weights: Each selected variable's fraction of the total importance.
        threshold: The highest index inside the area of applicability.
    """

    space: PlotSpace
    weights: list[float]
    threshold: float


def fit_applicability(scorer: Scorer) -> ApplicabilityFit:
    """Return the cached or new fit for the scorer's variables and its species, of one set.

    Raises:
        MaskSDMError: If the model has no held-out plots, or too few with the selected variables.
    """
    scorer.model.require_held_out(scorer.species_indices[0])
    scorer = replace(scorer, precision="exact", cache=CacheBudget())
    selection = tuple(scorer.columns), tuple(scorer.species_indices)
    key = scorer.model.fingerprint, scorer.backend.device, selection
    weights, threshold, *space = CacheBudget(_FIT_CACHE).get_or_compute(key, partial(_fit, scorer))
    return ApplicabilityFit(PlotSpace(*space), weights.tolist(), float(threshold))


def _fit(scorer: Scorer) -> Entry:
    values, labels, is_reference = _collect_plots(scorer)
    variables, upload = scorer.variables, scorer.backend.upload_batch
    references = values[is_reference][:MAX_TRAINING_SAMPLE_SIZE]
    reference_labels = labels[is_reference][:MAX_TRAINING_SAMPLE_SIZE]
    is_held_out = ~is_reference | is_reference.all()
    held_out = values[is_held_out][:THRESHOLD_PLOT_COUNT]
    held_out_labels = labels[is_held_out][:THRESHOLD_PLOT_COUNT]
    if len(references) < 2 or len(np.unique(labels)) < 2:
        raise _create_fit_error(scorer)

    weights = compute_permutation_importance(
        variables, upload(references[:IMPORTANCE_PLOT_COUNT]), scorer.compute_scores
    )
    # If the sample shows no effect of any variable, all count equally.
    weights = (weights / weights.sum()).nan_to_num_(1 / len(variables))
    # Distances to exact coordinates would let a client locate a plot by trilateration.
    location_columns = get_column_indices(variables, {*LOCATION} & {*scorer.variable_names})
    references[:, location_columns] = np.floor(references[:, location_columns]) + 0.5
    space = PlotSpace.from_plots(variables, upload(references), weights)
    indices: list[Tensor] = []
    for label in np.unique(held_out_labels):
        plot_mask = torch.tensor(reference_labels != label, device=scorer.backend.device)
        features = upload(held_out[held_out_labels == label])
        indices.append(space.compute_index(variables, features, plot_mask))
    if (threshold := compute_index_threshold(torch.cat(indices))).isnan():
        raise _create_fit_error(scorer)
    return weights, threshold, *space


def _collect_plots(
    scorer: Scorer,
) -> tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.bool_]]:
    """Return the plots' features and split labels, and which stand for the training plots.

    The plots are in random order. After cross-validation, all of them are training plots.
    """
    plots = scorer.model.require_held_out(scorer.species_indices[0])
    sample = plots.training_sample
    values = np.vstack([sample[:, scorer.columns], plots.values[:, scorer.columns]])
    labels = np.concatenate([np.full(len(sample), TRAIN, np.uint8), plots.split_labels])
    # A model in format 1 has no sample of its training plots, so its validation plots replace it.
    is_reference = labels == (TRAIN if len(sample) else VALIDATION)
    is_reference |= bool(scorer.species_set.fold_count)
    has_value = ~scorer.compute_missing_mask(torch.from_numpy(values)).all(dim=1).numpy()
    if scorer.species_set.training.get("model_sites"):
        # An added species' background has little weight, and the encoder never trained on it.
        has_value[len(sample) :] &= ~plots.is_background
    rows = np.random.default_rng(0).permutation(np.flatnonzero(has_value))
    return values[rows], labels[rows], is_reference[rows]


def _create_fit_error(scorer: Scorer) -> MaskSDMError:
    return MaskSDMError(
        "The area of applicability needs training plots that differ in the selected variables, and "
        f"held-out plots that have them. The plots of the model '{scorer.model.name}' have too few "
        f"values of {format_name_list(scorer.variable_names)}. Select more variables."
    )
