"""Assigning plots to the training, validation and test splits."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from masksdm.common import MaskSDMError
from masksdm.model.dataset import SPLIT_NAMES, TRAIN

SPLIT_FRACTIONS = np.array([0.70, 0.15, 0.15])
BLOCKS_PER_EXTENT = 20
MIN_BLOCK_CELLS = 3
CANDIDATE_COUNT = 20


def create_random_split(plot_count: int, *, seed: int) -> NDArray[np.uint8]:
    """Return a random split label for each plot, in the proportions `SPLIT_FRACTIONS`."""
    quantiles = (np.random.default_rng(seed).permutation(plot_count) + 0.5) / plot_count
    return np.searchsorted(SPLIT_FRACTIONS.cumsum(), quantiles).astype(np.uint8)


def compute_block_size(
    lon: NDArray[np.float64],
    lat: NDArray[np.float64],
    is_site: NDArray[np.bool_],
    cell_degrees: float = 0,
) -> float:
    """Return the default block size in degrees: a twentieth of the sites' extent, at most 1.

    The extent excludes outliers and may cross the antimeridian. Blocks of one cell or one plot
    would amount to a random split. So a block always spans `MIN_BLOCK_CELLS` cells and, up to a
    fifth of the extent, as many times the median distance between neighbouring locations.
    """
    lon_span, wrapped_lon_span, lat_span = (
        np.ptp(np.percentile(degrees[is_site], [1, 99])) for degrees in (lon, lon % 360, lat)
    )
    extent = max(min(lon_span, wrapped_lon_span), lat_span)
    locations = np.unique(np.column_stack([lon, lat]), axis=0)
    spacing = np.median(KDTree(locations).query(locations, k=[2], p=np.inf)[0])
    block_size = max(
        np.clip(extent / BLOCKS_PER_EXTENT, 1e-4, 1),
        min(MIN_BLOCK_CELLS * spacing, extent / 5),
        MIN_BLOCK_CELLS * cell_degrees,
    )
    return float(f"{block_size:.2g}")


def compute_block_indices(
    lon: NDArray[np.float64], lat: NDArray[np.float64], block_size: float
) -> NDArray[np.intp]:
    """Return the square block of `block_size` degrees that holds each plot, numbered from 0."""
    corners = np.floor(np.column_stack([lon, lat]) / block_size)
    return np.unique(corners, axis=0, return_inverse=True)[1]


def create_block_split(
    lon: NDArray[np.float64],
    lat: NDArray[np.float64],
    presences: NDArray[np.bool_],
    *,
    weights: NDArray[np.float64] | None = None,
    block_size: float,
    seed: int,
) -> NDArray[np.uint8]:
    """Return each plot's split label, assigning square blocks as units (Roberts et al., 2017).

    Of `CANDIDATE_COUNT` random assignments, this returns the one with the fewest species missing
    from a split and the smallest deviation from `SPLIT_FRACTIONS`.

    Args:
        lon: Longitudes, shape (plot_count,).
        lat: Latitudes, shape (plot_count,).
        presences: Observed presences, shape (plot_count, species_count).
        weights: Each plot's contribution to the size of its split. None weights plots equally.
        block_size: The side length of a block in degrees.
        seed: The seed of the random assignments.

    Raises:
        MaskSDMError: If the plots occupy fewer than three blocks.
    """
    block_indices = compute_block_indices(lon, lat, block_size)
    block_weights = np.bincount(block_indices, weights)
    if len(block_weights) < len(SPLIT_NAMES):
        raise MaskSDMError(
            f"The plots occupy {len(block_weights)} block(s) of {block_size:g} degrees; a split "
            f"needs at least {len(SPLIT_NAMES)}. Use smaller blocks or cells, or --split random."
        )
    species_blocks = sorted((np.unique(block_indices[column]) for column in presences.T), key=len)
    block_fractions = block_weights / block_weights.sum()

    def compute_penalty(block_labels: NDArray[np.int64]) -> float:
        species_labels = [set(block_labels[blocks].tolist()) for blocks in species_blocks]
        # A species that is missing from the training split cannot be learned at all.
        missing_penalty = sum(
            len(SPLIT_NAMES) - len(labels) + 10 * (TRAIN not in labels) for labels in species_labels
        )
        split_fractions = np.bincount(block_labels, block_fractions, minlength=len(SPLIT_NAMES))
        return float(
            missing_penalty / max(len(species_blocks), 1)
            + np.abs(split_fractions - SPLIT_FRACTIONS).max()
        )

    rng = np.random.default_rng(seed)
    candidates = (
        _sample_block_labels(block_fractions, species_blocks, rng) for _ in range(CANDIDATE_COUNT)
    )
    return min(candidates, key=compute_penalty)[block_indices].astype(np.uint8)


def _sample_block_labels(
    block_fractions: NDArray[np.float64],
    species_blocks: list[NDArray[np.intp]],
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """Give each species, rarest first, one block per split, then assign the rest at random."""
    labels = np.full(len(block_fractions), -1)
    capacities = SPLIT_FRACTIONS.copy()
    for blocks in species_blocks:
        for label in sorted(set(range(len(SPLIT_NAMES))) - set(labels[blocks].tolist())):
            eligible = blocks[(labels[blocks] < 0) & (block_fractions[blocks] <= capacities[label])]
            if len(eligible):
                block = rng.choice(eligible)
                labels[block] = label
                capacities[label] -= block_fractions[block]
    for block in rng.permutation(np.flatnonzero(labels < 0)):
        labels[block] = np.argmax((capacities - block_fractions[block] / 2) / SPLIT_FRACTIONS)
        capacities[labels[block]] -= block_fractions[block]
    return labels
