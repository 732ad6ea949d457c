"""Assigning blocks of plots to the folds of a cross-validation."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from masksdm.model.dataset import FIRST_FOLD, TRAIN


def create_folds(
    block_indices: NDArray[np.intp], presences: NDArray[np.bool_], fold_count: int, *, seed: int
) -> NDArray[np.intp]:
    """Return each plot's fold index, with each block in one fold (Roberts et al., 2017).

    Blocks are assigned in descending order of their largest fraction of any species' presences,
    each to the fold that has the least of its species so far. The plots count as one more species,
    so the folds have similar sizes too.

    Args:
        block_indices: Each plot's block, numbered from 0, shape (plot_count,).
        presences: Observed presences, shape (plot_count, species_count).
        fold_count: The number of folds.
        seed: Orders the blocks that have the same fraction.
    """
    plot_count = len(block_indices)
    membership = csr_array((np.ones(plot_count), (block_indices, np.arange(plot_count))))
    counts = membership @ csr_array(np.column_stack([presences, np.ones(plot_count, bool)]))
    fractions = csr_array(counts / np.maximum(counts.sum(axis=0), 1))
    # A block with presences precedes any without, whatever their plot counts.
    largest = fractions[:, :-1].max(axis=1).toarray().ravel()
    order = np.lexsort([np.random.default_rng(seed).permutation(len(largest)), -largest])
    fold_fractions = np.zeros((fold_count, fractions.shape[1]))
    block_folds = np.empty(len(order), dtype=np.intp)
    for block in order:
        entries = slice(*fractions.indptr[block : block + 2])
        columns, values = fractions.indices[entries], fractions.data[entries]
        costs = fold_fractions[:, columns] @ values
        # A fold without any presence comes first, since it could test nothing.
        has_presences = fold_fractions[:, :-1].any(axis=1) if largest[block] else False
        block_folds[block] = fold = np.argmin(costs + has_presences * len(values))
        fold_fractions[fold, columns] += values
    return block_folds[block_indices]


def convert_folds_to_labels(
    fold_indices: NDArray[np.intp], presences: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Return each plot's split label.

    If all of a species' presences are in one fold, they get the label `TRAIN` and are never held
    out. The network of that fold would otherwise score the species 0 everywhere.
    """
    fold_counts = sum(presences[fold_indices == k].any(axis=0) for k in np.unique(fold_indices))
    is_required = presences[:, np.equal(fold_counts, 1)].any(axis=1)
    return np.where(is_required, TRAIN, FIRST_FOLD + fold_indices).astype(np.uint8)
