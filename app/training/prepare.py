"""Splitting survey observations, and removing the variables and species that cannot be learned."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from masksdm.app.inference.features import FeatureSource
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.plots import Observations, read_plots
from masksdm.app.surveys.records import read_records
from masksdm.app.training.folds import split_observations
from masksdm.common import (
    LOCATION,
    MaskSDMError,
    Variable,
    format_name_list,
    get_column_indices,
    get_column_ranges,
)
from masksdm.model.checkpoint import ModelCard, compute_variable_statistics
from masksdm.model.dataset import TRAIN, SurveyDataset
from masksdm.model.held_out import HeldOutPlots
from masksdm.model.statistics.skill import find_scorable_species
from masksdm.model.training.sizing import has_few_records

MAX_CLASS_COUNT = 1000


@dataclass(frozen=True, kw_only=True)
class TrainingData(ModelCard):
    """A split dataset, with the metadata that a model has before it is trained on it.

    Attributes:
        dataset: All the plots. Its columns are `variables` and `species`.
        held_out: The part of `dataset` that is stored with the model.
        scorable_species: The indices of the species that occur in all three splits, over which the
            validation AUC is averaged. In cross-validation, it is empty.
    """

    dataset: SurveyDataset
    held_out: HeldOutPlots
    scorable_species: list[int]


def prepare_training_data(
    options: SurveyOptions, feature_source: FeatureSource, *, seed: int, on_message: MessageCallback
) -> TrainingData:
    """Read the surveys that `options` names, and split them with `seed`.

    Every plot, species and variable that is excluded is reported to `on_message` with its reason.

    Raises:
        MaskSDMError: If the tables are invalid, the folds or splits can't be formed, no variable
            varies, or no species can be learned and validated.
    """
    observations = (
        read_plots(options.plots, options, feature_source, on_message)
        if options.plots
        else read_records(options, feature_source, on_message)
    )
    if not (options.plots or options.background or options.buffer):
        on_message(
            "The model assumes that records could have been made anywhere in the background. If "
            "they come from a smaller study area, give its polygon with --background."
        )
    split = split_observations(
        observations, options, feature_source, seed=seed, on_message=on_message
    )
    candidates = _exclude_location(observations, options, on_message)
    points = observations.points
    dataset = observations.to_dataset(split.labels)
    training = dataset.select_split(TRAIN)
    columns = get_column_indices(observations.variables, [variable.name for variable in candidates])
    variables = _select_learnable_variables(candidates, training.values[:, columns], on_message)
    is_learnable = training.has_both_classes
    if excluded := [species.name for species in compress(observations.species, ~is_learnable)]:
        on_message(
            "Excluded species that are present in none or all of the training plots: "
            f"{format_name_list(excluded, limit=10)}."
        )
    columns = get_column_indices(observations.variables, [variable.name for variable in variables])
    dataset = replace(
        dataset, values=dataset.values[:, columns], presences=dataset.presences[:, is_learnable]
    )
    if not is_learnable.any():
        raise MaskSDMError("No species has both presences and absences in the training plots.")
    scorable_species = [] if split.fold_count else find_scorable_species(dataset)
    if not (split.fold_count or scorable_species):
        raise MaskSDMError(
            "No species has presences and absences in all three splits, so training cannot be "
            "validated. Add plots, or cross-validate with --folds 5."
        )
    return TrainingData(
        dataset=dataset,
        held_out=HeldOutPlots.from_dataset(dataset),
        scorable_species=scorable_species,
        variables=compute_variable_statistics(variables, dataset),
        species=list(compress(observations.species, is_learnable)),
        background=observations.background,
        description=feature_source.stack.description if feature_source.stack else None,
        fold_count=split.fold_count,
        training={
            "stack_fingerprint": feature_source.stack.fingerprint if feature_source.stack else None,
            "covariates": list(points.supplied),
            "plots": int((~observations.is_background).sum()),
            "split": split.metadata,
        },
    )


def _exclude_location(
    observations: Observations, options: SurveyOptions, on_message: MessageCallback
) -> list[Variable]:
    """Return the variables without the coordinates, unless the data or `options` call for them.

    From few records, a network learns where they were made, and not where the species can live.
    """
    variables = observations.variables
    others = [variable for variable in variables if variable.name not in LOCATION]
    if options.location is None and 0 < len(others) < len(variables):
        if not has_few_records(observations.is_background):
            return variables
        on_message(
            "Longitude and latitude are not variables, because they would tie each species to "
            "where it was recorded. --location adds them."
        )
        return others
    return others if options.location is False else variables


def _select_learnable_variables(
    variables: list[Variable], values: NDArray[np.float32], on_message: MessageCallback
) -> list[Variable]:
    """Exclude variables that do not vary in the training `values`, and so can't be learned."""
    is_varying = np.fmax.reduce(values) > np.fmin.reduce(values)
    columns = get_column_ranges(variables)
    learnable = [variable for variable in variables if is_varying[columns[variable.name]].any()]
    if excluded := [variable.name for variable in variables if variable not in learnable]:
        on_message(
            "Excluded variables that are empty or constant over the training plots: "
            f"{format_name_list(excluded)}."
        )
    if not learnable:
        raise MaskSDMError("No variable varies over the training plots. Add other variables.")
    return [
        _add_class_codes(variable, values[:, columns[variable.name]])
        if variable.categorical
        else variable
        for variable in learnable
    ]


def _add_class_codes(variable: Variable, values: NDArray[np.float32]) -> Variable:
    codes = np.unique(values[~np.isnan(values)])
    # float32 represents integers exactly up to 2**24.
    if len(codes) > MAX_CLASS_COUNT or (codes % 1).any() or np.abs(codes).max() > 2**24:
        raise MaskSDMError(
            f"{variable.name} is categorical, but has {len(codes):,} values from {codes[0]:g} to "
            f"{codes[-1]:g}. Code its classes as at most {MAX_CLASS_COUNT:,} integers below 16 "
            "million, or treat it as numeric."
        )
    return replace(variable, classes=codes.tolist())
