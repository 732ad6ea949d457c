"""Global importance: each group's or variable's Shapley value of AUC."""

from collections.abc import Iterator
from itertools import compress, islice

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from masksdm.app.config import ignore_limits
from masksdm.app.evaluation.context import LimitCheck, create_analysis_context
from masksdm.app.evaluation.held_out import HeldOutDescription
from masksdm.app.evaluation.requests import ImportanceRequest
from masksdm.app.inference.coalitions import Coalitions
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scorer import Scorer
from masksdm.app.inference.thresholds import TOO_FEW_PLOTS
from masksdm.app.prediction.metadata import SelectionMetadata
from masksdm.app.progress import ProgressCallback, ignore_message
from masksdm.common import MaskSDMError, format_name_list
from masksdm.model.dataset import TEST, SurveyDataset, compute_absence_weights
from masksdm.model.statistics.calibration import find_assessable_species
from masksdm.model.statistics.metrics import compute_species_aucs

# If plots x coalitions exceed MAX_ROW_COUNT, a random sample of at least MIN_PLOT_COUNT is scored.
MAX_ROW_COUNT, MIN_PLOT_COUNT = 600_000, 500
# The sample for a single species gains up to this many of its presences. AUC is independent of
# prevalence, so they add precision without bias.
EXTRA_PRESENCE_COUNT = 200


class TooFewPlotsError(MaskSDMError):
    """No species has enough presences and absences for an AUC."""


class AucContributions(BaseModel):
    """An AUC, and each group's or variable's Shapley value of it."""

    auc: float = Field(description="With all selected variables. The values sum to this minus 0.5.")
    values: dict[str, float]
    standard_errors: dict[str, float] | None = Field(
        description="The sampling error of the permutations. Null if the values are exact."
    )


class SpeciesImportance(AucContributions):
    """The contributions to one species' AUC."""

    species: str
    presences: int


class ImportanceResult(SelectionMetadata):
    """The contributions to each requested species' AUC, and to their mean."""

    by: str
    permutations: int | None = Field(description="Null if every coalition was evaluated.")
    plots: int = Field(
        description="The number of plots scored. With many coalitions, they are a random sample."
    )
    held_out: list[HeldOutDescription]
    mean: AucContributions
    results: list[SpeciesImportance]
    too_rare: list[str] = Field(
        description=f"The species that are left out, with {TOO_FEW_PLOTS} in the scored plots."
    )


def compute_importance(
    request: ImportanceRequest,
    registry: ResourceRegistry,
    check_limits: LimitCheck = ignore_limits,
    on_progress: ProgressCallback = ignore_message,
    plots: SurveyDataset | None = None,
) -> ImportanceResult:
    """Compute the Shapley values of a game whose payoff is a coalition's AUC.

    Args:
        request: The species, the variables, and how they form players.
        registry: Resolves the model and the stack.
        check_limits: Receives the cost of the smallest sample, with half the variables in each
            coalition. A larger sample is bounded by `MAX_ROW_COUNT`.
        on_progress: Called after each coalition.
        plots: The plots to score, with one presence column for each requested species. By default,
            each species' test plots or folds.

    Raises:
        TooFewPlotsError: If no species has enough presences and absences in the scored plots.
    """
    scorer, metadata = create_analysis_context(request, registry)
    coalitions = Coalitions(scorer, request.by, request.permutations)
    mean_row_cost = scorer.model.engine.estimate_row_cost(len(scorer.variable_names) // 2)
    set_scorers = [scorer] if plots else scorer.split_by_species_set()
    check_limits(scorer, len(set_scorers) * len(coalitions) * MIN_PLOT_COUNT * mean_row_cost)

    species_aucs, presence_counts = dict[str, NDArray[np.float64]](), dict[str, int]()
    plot_count, held_out = 0, []
    for set_scorer in set_scorers:
        sample, weights = _sample_plots(
            scorer.select_scorable_plots(plots) if plots else set_scorer.get_held_out_plots(TEST),
            len(coalitions),
        )
        plot_count += len(weights)
        if not plots:
            held_out.append(HeldOutDescription.from_scorer(set_scorer, sample))
        has_auc = find_assessable_species(sample.presences)
        if not has_auc.any():
            continue
        names, presences = (
            [*compress(set_scorer.species_names, has_auc)],
            sample.presences[:, has_auc],
        )
        # Each fold's networks give the empty coalition another constant, which ranks nothing.
        set_aucs = [np.full(len(names), 0.5)]
        for scores in islice(_iterate_plot_scores(set_scorer, request, sample), 1, None):
            set_aucs.append(compute_species_aucs(scores[:, has_auc], presences, weights))
            on_progress(1 / (len(set_scorers) * (len(coalitions) - 1)))
        species_aucs.update(zip(names, np.transpose(set_aucs), strict=True))
        presence_counts.update(zip(names, presences.sum(axis=0).tolist(), strict=True))
    if not (names := [name for name in scorer.species_names if name in species_aucs]):
        raise TooFewPlotsError(
            f"Importance needs an AUC, and {plot_count:,} held-out plots have {TOO_FEW_PLOTS} of "
            f"{format_name_list(scorer.species_names, limit=3)}. Select a more common species."
        )
    aucs = np.column_stack([species_aucs[name] for name in names])

    *by_species, mean = _compute_contributions(
        coalitions, np.column_stack([aucs, np.mean(aucs, axis=1)])
    )
    return ImportanceResult(
        **metadata,
        by=request.by,
        permutations=None if coalitions.game.is_exact else request.permutations,
        plots=plot_count,
        held_out=held_out,
        mean=mean,
        results=[
            SpeciesImportance(species=name, presences=presence_counts[name], **dict(contributions))
            for name, contributions in zip(names, by_species, strict=True)
        ],
        too_rare=[name for name in scorer.species_names if name not in species_aucs],
    )


def _sample_plots(
    plots: SurveyDataset, coalition_count: int
) -> tuple[SurveyDataset, NDArray[np.float64]]:
    """Return the plots to score, which are the same on every call, and their absence weights."""
    rows = np.random.default_rng(0).permutation(len(plots.values))
    size = max(MIN_PLOT_COUNT, MAX_ROW_COUNT // coalition_count)
    # The background may far outnumber the sites, which hold all the presences.
    is_background = plots.is_background[rows]
    sites = rows[~is_background][: max(size // 2, size - int(is_background.sum()))]
    extra_count = EXTRA_PRESENCE_COUNT if plots.presences.shape[1] == 1 else 0
    sample = plots.select_rows(
        np.union1d(
            np.append(sites, rows[is_background][: size - len(sites)]),
            rows[plots.presences[rows, 0]][:extra_count],
        )
    )
    background_fraction = compute_absence_weights(plots.is_background)[plots.is_background].sum()
    return sample, compute_absence_weights(sample.is_background, background_fraction)


def _iterate_plot_scores(
    scorer: Scorer, request: ImportanceRequest, plots: SurveyDataset
) -> Iterator[NDArray[np.float32]]:
    """Yield each coalition's scores (plot_count, species_count), out of fold for a fold's plots."""
    folds, backend = scorer.split_by_fold(plots), scorer.backend
    iterators = [
        Coalitions(fold_scorer, request.by, request.permutations).iterate_scores(
            backend.upload_batch(plots.values[rows][:, scorer.columns])
        )
        for fold_scorer, rows in folds
    ]
    plot_order = np.concatenate([rows for _, rows in folds]).argsort()
    for fold_scores in zip(*iterators, strict=True):
        yield backend.download_batch(torch.cat(fold_scores))[plot_order]


def _compute_contributions(
    coalitions: Coalitions, aucs: NDArray[np.float64]
) -> list[AucContributions]:
    """Return the contributions to each column of `aucs`, shape (coalition_count, column_count)."""
    values, *errors = (
        [dict(zip(coalitions.players, column, strict=True)) for column in result.T.tolist()]
        for result in coalitions.game.compute_values(torch.from_numpy(aucs))
    )
    return [
        AucContributions(
            auc=auc, values=values[index], standard_errors=errors[0][index] if errors else None
        )
        for index, auc in enumerate(aucs[-1])
    ]
