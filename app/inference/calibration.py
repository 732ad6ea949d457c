"""Each species' thresholds and probability calibration, fitted once for a subset of variables.

Fits use the validation plots or, after cross-validation, the out-of-fold scores of all plots. They
are cached in memory and in the user's cache directory.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

import numpy as np
import torch
from numpy.typing import NDArray
from platformdirs import user_cache_path
from torch import Tensor

from masksdm.app.config import VERSION
from masksdm.app.inference.cache import Cache, CacheBudget, Entry
from masksdm.app.inference.scorer import Scorer
from masksdm.common import write_atomically
from masksdm.model.dataset import TEST, VALIDATION, SurveyDataset, compute_absence_weights
from masksdm.model.statistics.calibration import (
    THRESHOLD_RULES,
    compute_threshold_intervals,
    compute_thresholds,
    fit_logistic,
    has_enough_of_both_classes,
)
from masksdm.model.statistics.metrics import compute_auc
from masksdm.model.training.splits import compute_block_indices

# Part of every cache key. Increment it when a change alters the fitted values or their layout.
FIT_VERSION = 5
# Species are fitted and cached in blocks, since encoding the plots costs more than a block's fits.
BLOCK_SPECIES_COUNT = 128
REPLICATE_COUNT, MAX_BLOCK_COUNT = 200, 256
MAX_CACHE_FILES = 2000
# Holds the validation plots' embeddings from one block to the next.
EMBEDDING_CACHE_BYTES = 2**28
_FIT_CACHE = Cache(32 * 2**20)


@dataclass(frozen=True)
class Calibration:
    """The fitted values of the selected species, on the model's device.

    Attributes:
        thresholds: For each rule, shape (1 + member_count, species_count): the ensemble mean's
            thresholds, then each member's. NaN for a species with too few presences or absences.
        threshold_intervals: For each rule, the 95% interval of the ensemble mean's thresholds,
            shape (2, species_count).
        aucs: The AUC on the plots that the values were fitted on, shape (species_count,).
        slopes: The logistic calibration of the ensemble mean, shape (species_count,).
        intercepts: Likewise. Both are NaN for a presence-only species.
    """

    thresholds: dict[str, Tensor]
    threshold_intervals: dict[str, Tensor]
    aucs: Tensor
    slopes: Tensor
    intercepts: Tensor


def load_or_fit_calibration(scorer: Scorer) -> Calibration:
    """Return the calibration of the scorer's species and variables, always in exact precision."""
    model, embedding_cache = scorer.model, Cache(EMBEDDING_CACHE_BYTES)
    tables: dict[int, NDArray[np.float32]] = {}
    for index in scorer.species_indices:
        if index in tables:
            continue
        model.require_held_out(index)
        indices = model.get_species_set(index).indices
        start = indices.index(index) // BLOCK_SPECIES_COUNT * BLOCK_SPECIES_COUNT
        block = list(indices[start : start + BLOCK_SPECIES_COUNT])
        block_scorer = replace(
            scorer, species_indices=block, precision="exact", cache=CacheBudget(embedding_cache)
        )
        inputs = VERSION, FIT_VERSION, model.fingerprint, scorer.columns, block
        key = sha256(repr(inputs).encode()).hexdigest()
        [table] = CacheBudget(_FIT_CACHE).get_or_compute(
            key, partial(_load_or_fit_table, key, block_scorer)
        )
        tables.update(zip(block, table, strict=True))
    selected = np.stack([tables[index] for index in scorer.species_indices], axis=-1)
    *by_rule, (aucs, slopes, intercepts, *_) = torch.tensor(selected, device=scorer.backend.device)
    return Calibration(
        {rule: values[2:] for rule, values in zip(THRESHOLD_RULES, by_rule, strict=True)},
        {rule: values[:2] for rule, values in zip(THRESHOLD_RULES, by_rule, strict=True)},
        aucs,
        slopes,
        intercepts,
    )


def _load_or_fit_table(key: str, scorer: Scorer) -> Entry:
    path = user_cache_path("masksdm") / "fits" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return (np.load(path),)
    table = _fit_table(scorer)
    with suppress(OSError):  # Without a writable cache directory, the next process fits again.
        with write_atomically(path, overwrite=True) as temporary_path:
            np.save(temporary_path, table)
        oldest_first = sorted(path.parent.glob("*.npy"), key=lambda file: file.stat().st_mtime)
        for expired_path in oldest_first[:-MAX_CACHE_FILES]:
            expired_path.unlink()
    return (table,)


def _fit_table(scorer: Scorer) -> NDArray[np.float32]:
    """Return the fitted values, shape (species_count, rule_count + 1, member_count + 3).

    A rule's row holds its interval, the ensemble mean's threshold and each member's. The last row
    begins with the AUC, the slope and the intercept.
    """
    plots, species_set = scorer.get_held_out_plots(VALIDATION), scorer.species_set
    scores, prevalences = _compute_fit_scores(scorer, plots), _estimate_prevalences(scorer)
    weights, blocks = compute_absence_weights(plots.is_background), resample_blocks(scorer, plots)
    shape = len(prevalences), len(THRESHOLD_RULES) + 1, scorer.engine.member_count + 3
    table = np.full(shape, np.nan, np.float32)
    for index, is_present in enumerate(np.ascontiguousarray(plots.presences.T)):
        species_scores = np.ascontiguousarray(scores[:, :, index])
        mean_scores = species_scores[0]
        if has_enough_of_both_classes(is_present):
            # Without scores for each member, the mean's thresholds are broadcast to all.
            table[index, :-1, 2:] = np.transpose(
                [
                    compute_thresholds(
                        row, is_present, weights, is_smoothed=bool(species_set.fold_count)
                    )
                    for row in species_scores
                ]
            )
            table[index, :-1, :2] = compute_threshold_intervals(
                mean_scores, is_present, weights, *blocks
            ).T
            table[index, -1, 0] = compute_auc(mean_scores, is_present, weights)
        if species_set.background is None:
            # If a species' presences are in no fold, the folds understate it and the prior is used.
            weight = float(is_present.any() or not species_set.fold_count)
            table[index, -1, 1:3] = fit_logistic(
                mean_scores, is_present, prevalences[index], weight
            )
    return table


def _compute_fit_scores(scorer: Scorer, plots: SurveyDataset) -> NDArray[np.float32]:
    """Return the ensemble mean's scores (1, plot_count, species_count), and then each member's.

    A single member is its own mean. In cross-validation, the scores are pooled over the folds.
    """
    if scorer.species_set.fold_count or scorer.engine.member_count == 1:
        return scorer.predict_plots(plots)[None]
    features = scorer.backend.upload_batch(plots.values[:, scorer.columns])
    scores = scorer.compute_scores(features, lambda s: torch.cat([s.mean(0, keepdim=True), s]))
    return scorer.backend.download_batch(scores)


def _estimate_prevalences(scorer: Scorer) -> NDArray[np.float64]:
    """Return the fraction of the training plots that have each species."""
    model, indices = scorer.model, scorer.species_indices
    counts = np.array([model.card.species[index].presences for index in indices])
    for split in () if scorer.species_set.fold_count else (VALIDATION, TEST):
        counts -= model.get_held_out_plots(split, indices).presences.sum(axis=0)
    plot_count = len(model.require_held_out(indices[0]).training_coordinates)
    return np.asarray((counts + 0.5) / (plot_count + 1))


def resample_blocks(
    scorer: Scorer, plots: SurveyDataset
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return each plot's block, and how often each bootstrap replicate draws each block."""
    rng, indices = np.random.default_rng(0), np.arange(len(plots.values))
    block_size = scorer.species_set.training["split"].get("block_size")
    if block_size and not np.isnan(plots.coordinates).any():
        indices = compute_block_indices(
            plots.coordinates[:, 0], plots.coordinates[:, 1], block_size
        )
    # Merging blocks at random bounds the cost, and leaves the variance unchanged.
    indices = rng.permutation(indices.max() + 1)[indices] % MAX_BLOCK_COUNT
    return indices, rng.poisson(size=(REPLICATE_COUNT, indices.max() + 1)).astype(float)
