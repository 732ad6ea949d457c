"""Reading of independent surveys or presence-only records, with the values that a model needs."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from masksdm.app.evaluation.datasets import EvaluationDataset
from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.prediction.plan import Plan
from masksdm.app.prediction.points import check_variable_name, plan_points, plan_table
from masksdm.app.prediction.request import PointRequest, TableRequest
from masksdm.app.progress import MessageCallback, ignore_message
from masksdm.app.surveys.joining import read_plot_table
from masksdm.app.surveys.labels import read_region_names
from masksdm.app.surveys.occurrences import read_occurrences
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.plots import Observations, filter_usable_plots
from masksdm.app.surveys.records import read_records
from masksdm.common import MaskSDMError, format_name_list, normalize_species_name, split_names
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import SPLIT_NAMES, TEST, TRAIN
from masksdm.model.statistics.calibration import MIN_PRESENCES, find_assessable_species
from masksdm.rasters.stack import Stack


class _Source(NamedTuple):
    """Observations whose values are the features of `plan`."""

    observations: Observations
    plan: Plan
    description: str


def read_independent_datasets(
    model: Model,
    stack: Stack | None,
    options: SurveyOptions,
    on_message: MessageCallback = ignore_message,
) -> list[EvaluationDataset]:
    """Return a dataset for each of the model's species sets, with the values a point would have.

    Args:
        model: The model to evaluate.
        stack: The source of the plots' values, or None to read them all from the tables.
        options: The tables, and how to read them. Without `plots`, the occurrences are
            presence-only records, which are cleaned and thinned as in training.
        on_message: Receives the counts of used and dropped rows.

    Raises:
        MaskSDMError: If a table is invalid, or no species of `model` has an AUC in the plots.
    """
    registry = ResourceRegistry([model], [stack] if stack else [])
    observations, plan, description = (
        _read_surveys(options.plots, options, registry, on_message)
        if options.plots
        else _read_records(options, registry, on_message)
    )
    column_count = sum(variable.size for variable in model.card.variables)
    values = np.full((len(observations.values), column_count), np.nan, dtype=np.float32)
    values[:, plan.scorer.columns] = observations.values
    names = [species.name for species in observations.species]
    presences = _map_to_model_species(model, names, observations.presences, on_message)
    labels = np.full(len(values), TEST, np.uint8)
    plots = replace(observations, values=values, presences=presences).to_dataset(labels)
    if not find_assessable_species(plots.presences).any():
        cause = (
            f"The most presences are {presences.sum(axis=0).max()}."
            if presences.any()
            else f"They have {format_name_list(names, limit=3)}, and the model has "
            f"{format_name_list(plan.scorer.species_names, limit=3)}."
        )
        raise MaskSDMError(
            f"No species of the model has {MIN_PRESENCES} presences and {MIN_PRESENCES} absences "
            f"in the {description}. {cause}"
        )
    dataset = EvaluationDataset(
        description=description,
        scorer=plan.scorer,
        plots=plots,
        coordinates={"independent": plots.coordinates[~plots.is_background]},
        background=observations.background,
        region_names=observations.region_names,
        warnings=plan.warnings,
    )
    indices = np.arange(len(model.card.species))
    return [
        _add_training_plots(dataset.select_species(np.isin(indices, entry.indices)), stack)
        for entry in model.species_sets
    ]


def _read_surveys(
    path: Path, options: SurveyOptions, registry: ResourceRegistry, on_message: MessageCallback
) -> _Source:
    # In a wide table, a column that is named after one of the model's variables is not a species.
    table_options = replace(options, covariates=[*registry.get_model(None).variables])
    table = read_plot_table(path, split_names(options.id_column), table_options.plot_columns)
    request = TableRequest.from_options(
        covariates=options.covariates, crs=options.crs, extrapolate=True
    )
    point_plan = plan_table(request, registry, table)
    features, reasons = point_plan.sample_features()
    occurrences = read_occurrences(table_options, table, on_message)
    stack, region_column = registry.get_optional_stack(), options.region_column
    is_usable = filter_usable_plots("Plots", reasons, point_plan.points, stack, on_message)
    species, presences = occurrences.build_presence_matrix(is_usable, 1, ignore_message)
    rows = np.flatnonzero(is_usable)
    observations = Observations(
        variables=point_plan.plan.selection.variables,
        species=species,
        points=point_plan.points.select_rows(rows),
        values=features[rows],
        presences=presences,
        is_background=np.zeros(len(rows), dtype=bool),
        region_names=read_region_names(table, region_column, rows) if region_column else None,
    )
    return _Source(observations, point_plan.plan, f"{len(rows):,} plots of {path.name}")


def _read_records(
    options: SurveyOptions, registry: ResourceRegistry, on_message: MessageCallback
) -> _Source:
    model, stack = registry.get_model(None), registry.get_optional_stack()
    names, source = split_names(options.covariates), FeatureSource(stack, model.satclip)
    for name in names:
        check_variable_name(model, name)
    if not (names or stack):
        names = [name for name in model.variables if name not in source.coordinate_variables]
    observations = read_records(
        replace(options, covariates=names, min_presences=1), source, on_message
    )
    request = PointRequest.from_options(extrapolate=True)
    point_plan = plan_points(request, registry, observations.points)
    site_count = (~observations.is_background).sum()
    return _Source(
        replace(observations, values=point_plan.sample_features()[0]),
        point_plan.plan,
        f"{site_count:,} sites with records in {options.occurrences.name}",
    )


def _map_to_model_species(
    model: Model, names: list[str], presences: NDArray[np.bool_], on_message: MessageCallback
) -> NDArray[np.bool_]:
    """Return `presences`, whose columns are `names`, with one column for each model species."""
    indices = np.array([model.species_indices.get(normalize_species_name(n), -1) for n in names])
    is_modelled = indices >= 0
    on_message(f"The model has {is_modelled.sum():,} of the {len(names):,} species.")
    model_presences = np.zeros((len(presences), len(model.card.species)), dtype=bool)
    model_presences[:, indices[is_modelled]] = presences[:, is_modelled]
    return model_presences


def _add_training_plots(dataset: EvaluationDataset, stack: Stack | None) -> EvaluationDataset:
    """Add the training plots' coordinates, and a warning if the dataset repeats any of them."""
    species_set, sites = dataset.scorer.species_set, dataset.coordinates["independent"]
    if species_set.held_out is None:
        return dataset
    training = species_set.held_out.training_coordinates
    # Thinning moves records to the centres of their cells.
    if stack and (dataset.background or species_set.background):
        cells = (np.column_stack(stack.grid.locate_cells(*a.T)) for a in (sites, training))
        count = _count_shared_points(*(pairs[pairs[:, 0] >= 0].astype(float) for pairs in cells))
        warning = "lie in a cell that the model was trained on"
    else:
        count, warning = (
            _count_shared_points(sites, training),
            "lie exactly where a training plot does",
        )
    noun = "sites" if dataset.background else "plots"
    warnings = [f"{count:,} of the {noun} {warning}, so they are not independent."] if count else []
    return replace(
        dataset,
        coordinates={SPLIT_NAMES[TRAIN]: training} | dataset.coordinates,
        warnings=[*dataset.warnings, *warnings],
    )


def _count_shared_points(points: NDArray[np.float64], references: NDArray[np.float64]) -> int:
    """Count the `points` that are in `references`, in float32 as an imported model stores them."""
    # A complex number holds both coordinates, so that `isin` compares them as a pair.
    keys, reference_keys = (a.astype(np.float32) @ np.array([1, 1j]) for a in (points, references))
    return int(np.isin(keys, reference_keys).sum())
