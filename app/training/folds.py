"""Choosing which plots are held out: folds, or validation and test plots."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from masksdm.app.inference.features import FeatureSource
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.plots import Observations
from masksdm.common import MaskSDMError, format_name_list
from masksdm.model.dataset import SPLIT_NAMES, TRAIN, compute_absence_weights
from masksdm.model.training.folds import convert_folds_to_labels, create_folds
from masksdm.model.training.splits import (
    MIN_BLOCK_CELLS,
    compute_block_indices,
    compute_block_size,
    create_block_split,
    create_random_split,
)

DEFAULT_FOLD_COUNT, MIN_FOLD_COUNT = 5, 2
# In a smaller survey, 15% of the plots hold too few presences for most species' thresholds.
MIN_HOLDOUT_PLOT_COUNT = 3000


class Split(NamedTuple):
    """How a dataset is held out.

    Attributes:
        labels: Each plot's split label, shape (plot_count,).
        fold_count: The number of folds, or 0 if there are validation and test plots instead.
        metadata: The value of `training["split"]`, by stored key.
    """

    labels: NDArray[np.uint8]
    fold_count: int
    metadata: dict[str, Any]


def split_observations(
    observations: Observations,
    options: SurveyOptions,
    feature_source: FeatureSource,
    *,
    seed: int,
    on_message: MessageCallback,
) -> Split:
    """Cross-validate presence-only records and small surveys, unless `options` say otherwise."""
    is_small = observations.background or len(observations.values) < MIN_HOLDOUT_PLOT_COUNT
    uses_folds = is_small and not options.split_column if options.folds is None else options.folds
    assign_labels = assign_folds if uses_folds or options.fold_column else _assign_splits
    return assign_labels(observations, options, feature_source, seed=seed, on_message=on_message)


def assign_folds(
    observations: Observations,
    options: SurveyOptions,
    feature_source: FeatureSource,
    *,
    seed: int,
    on_message: MessageCallback,
) -> Split:
    """Assign the plots to folds by `options.fold_column`, at random, or by spatial blocks.

    Without `options.folds`, there are five folds, or as many as there are blocks with presences.
    The presences of a species that is confined to one fold get the label `TRAIN`.

    Raises:
        MaskSDMError: If the folds can't be formed.
    """
    presences, metadata = observations.presences, dict[str, Any]()
    if (fold_indices := observations.user_fold_indices) is not None:
        method, fold_count = f"the column {options.fold_column}", int(fold_indices.max()) + 1
    else:
        if options.split == "random":
            method, unit, block_indices = "random draw", "plot(s)", np.arange(len(presences))
            remedy = "Add presences."
        else:
            metadata["block_size"] = size = _select_block_size(
                observations, options, feature_source, on_message
            )
            method, unit = f"spatial blocks of {size:g} degrees", f"block(s) of {size:g} degrees"
            points = observations.points
            block_indices = compute_block_indices(points.lon, points.lat, size)
            remedy = (
                "Add presences from other locations, or use smaller blocks or cells. --split "
                "random ignores blocks, but overestimates skill."
            )
        occupied_count = len(np.unique(block_indices[presences.any(axis=1)]))
        fold_count = options.folds or max(min(DEFAULT_FOLD_COUNT, occupied_count), MIN_FOLD_COUNT)
        if occupied_count < fold_count:
            raise MaskSDMError(
                f"The presences occupy {occupied_count} {unit}, and {fold_count} folds need at "
                f"least {fold_count}. {'Lower --folds.' if occupied_count > 1 else remedy}"
            )
        # Spatial folds are the same for every seed, since they shift a range more than the initial
        # weights do. A range's interval reflects that uncertainty instead.
        fold_seed = seed if options.split == "random" else 0
        fold_indices = create_folds(block_indices, presences, fold_count, seed=fold_seed)

    labels = convert_folds_to_labels(fold_indices, presences)
    is_tested = presences[labels != TRAIN].any(axis=0)
    if not is_tested.any():
        raise MaskSDMError(
            f"With folds by {method}, each species' presences are all in one fold. "
            f"Cross-validation needs a species with presences in at least {MIN_FOLD_COUNT} folds."
        )
    is_held_out = ~observations.is_background & (labels != TRAIN)
    plot_counts = np.bincount(fold_indices[is_held_out], minlength=fold_count)
    on_message(
        f"Cross-validation in {fold_count} folds by {method}, with "
        f"{', '.join(f'{count:,}' for count in plot_counts)} "
        f"{'sites' if observations.background else 'plots'}."
    )
    if names := [s.name for s, ok in zip(observations.species, is_tested, strict=True) if not ok]:
        on_message(
            "Warning: species whose presences are all in one fold have no skill and no threshold: "
            f"{format_name_list(names, limit=10)}. Their {(labels == TRAIN).sum():,} plots train "
            "every network and test none, so the other species' skill is not measured there. A "
            "higher --min-presences leaves such species out."
        )
    return Split(labels, fold_count, {"method": method, **metadata, "folds": fold_count})


def _assign_splits(
    observations: Observations,
    options: SurveyOptions,
    feature_source: FeatureSource,
    *,
    seed: int,
    on_message: MessageCallback,
) -> Split:
    """Assign the plots to the training, validation and test splits."""
    points, is_site = observations.points, ~observations.is_background
    metadata: dict[str, Any]
    if (labels := observations.user_split_labels) is not None:
        metadata = {"method": f"the column {options.split_column}"}
    elif options.split == "random":
        parts = [create_random_split(int(mask.sum()), seed=seed) for mask in (is_site, ~is_site)]
        labels, metadata = np.concatenate(parts), {"method": "random draw"}
    else:
        size = _select_block_size(observations, options, feature_source, on_message)
        weights = compute_absence_weights(observations.is_background)
        labels = create_block_split(
            points.lon,
            points.lat,
            observations.presences,
            weights=weights,
            block_size=size,
            seed=seed,
        )
        metadata = {"method": f"spatial blocks of {size:g} degrees", "block_size": size}
    plot_counts = np.bincount(labels[is_site], minlength=len(SPLIT_NAMES))
    sizes = ", ".join(f"{n:,} {name}" for name, n in zip(SPLIT_NAMES, plot_counts, strict=True))
    if not plot_counts.all():
        raise MaskSDMError(f"A split is empty ({sizes}). Training needs plots in all three.")
    on_message(f"Split by {metadata['method']}: {sizes}.")
    return Split(labels, 0, metadata)


def _select_block_size(
    observations: Observations,
    options: SurveyOptions,
    feature_source: FeatureSource,
    on_message: MessageCallback,
) -> float:
    points = observations.points
    if not points.is_valid.all():
        raise MaskSDMError(
            f"{(~points.is_valid).sum():,} plots have no longitude and latitude, so they cannot be "
            "split by blocks. Add their coordinates, or use --split random, --split-column or "
            "--fold-column."
        )
    cell_degrees = feature_source.stack.grid.cell_degrees if feature_source.stack else 0
    if options.block_size and options.block_size >= 2 * cell_degrees * (1 - 1e-3):
        return options.block_size
    size = compute_block_size(points.lon, points.lat, ~observations.is_background, cell_degrees)
    if options.block_size:
        size = float(f"{MIN_BLOCK_CELLS * cell_degrees:.3g}")
        on_message(
            f"--block-size {options.block_size:g} is under two cells of {cell_degrees:.3g} "
            f"degrees, which would amount to a random split. The blocks are {size:g} degrees."
        )
    return size
