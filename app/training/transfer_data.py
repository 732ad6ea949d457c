"""Reading the plots of species that are added to a model, as that model's inputs."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from masksdm.app.inference.added_species import UNFITTED_VARIABLES_KEY
from masksdm.app.inference.bounds import BoundsCheck
from masksdm.app.inference.features import (
    FeatureSource,
    compute_missing_mask,
    sample_point_features,
)
from masksdm.app.inference.resolution import RequestInputs, resolve_variables
from masksdm.app.inputs.points import Points
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.labels import extend_labels_to_background
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.plots import Observations, read_plots
from masksdm.app.surveys.records import read_records
from masksdm.app.training.folds import assign_folds
from masksdm.common import (
    MaskSDMError,
    format_name_list,
    get_column_indices,
    normalize_species_name,
    split_names,
    suggest_names,
)
from masksdm.model.checkpoint import Model, Species, TrainedVariable
from masksdm.model.dataset import SurveyDataset, compute_absence_weights
from masksdm.model.statistics.calibration import MIN_PRESENCES
from masksdm.model.statistics.extrapolation import compute_out_of_bounds_mask
from masksdm.rasters.countries import load_countries, locate_countries
from masksdm.rasters.stack import Stack

# The number of the model's own plots that serve as absences for presence-only records.
MIN_MODEL_SITE_COUNT, MAX_MODEL_SITE_COUNT = 100, 3000
# Without the model's plots, only a wide buffer shows a head the conditions far from its records.
WIDE_BUFFER_KM = 1000
# A head has few parameters, and encoding the background is most of the cost.
BACKGROUND_COUNT = 3000
# The background's part of the absence weight in the fit, beside the model's plots. It sharpens the
# map near the records, but its region depends on the other species in the table.
BACKGROUND_FRACTION = 0.05
# It is below 1, because the centre of a cell on a border may be in the neighbouring country.
ONE_COUNTRY_FRACTION = 0.85


@dataclass(frozen=True, kw_only=True)
class TransferData:
    """The plots of the new species, in folds.

    Attributes:
        dataset: The plots, with all the model's columns and one presence column for each species.
        absence_weights: The weight of each plot as an absence in the fit, shape (plot_count,).
        species: The new species.
        fold_count: The number of folds.
        background: A description of the background points, or None for surveyed absences.
        training: The provenance, as JSON values by stored key.
    """

    dataset: SurveyDataset
    absence_weights: NDArray[np.float64]
    species: list[Species]
    fold_count: int
    background: str | None
    training: dict[str, Any]


def prepare_transfer_data(
    model: Model,
    options: SurveyOptions,
    stack: Stack | None,
    *,
    skip_existing: bool,
    extrapolate: bool,
    seed: int,
    on_message: MessageCallback,
) -> TransferData:
    """Read the tables that `options` names, and assign their plots to folds.

    `add_species` describes the arguments and the errors.
    """
    if options.folds == 0 or options.split_column:
        raise MaskSDMError("Added species are always cross-validated. Use --folds of 2 or more.")
    min_presences = options.min_presences or MIN_PRESENCES
    uses_default_absences = not (options.plots or options.background or options.buffer)
    model_sites = (
        _sample_model_sites(model, stack, seed) if stack and uses_default_absences else None
    )
    if stack and uses_default_absences and not model_sites:
        on_message(
            f"The model '{model.name}' keeps under {MIN_MODEL_SITE_COUNT} plots on this stack, so "
            f"the background extends {WIDE_BUFFER_KM:,} km from the records instead."
        )
        options = replace(options, buffer=WIDE_BUFFER_KM)
    observations = _read_observations(
        model, replace(options, min_presences=min_presences), stack, on_message
    )
    observations = _remove_existing_species(model, observations, skip_existing, on_message)
    first_model_site = len(observations.points)
    if model_sites:
        observations = _append_background(observations, model_sites)

    variables, source = _resolve_inputs(model, observations.points, options, stack, on_message)
    values, _ = sample_point_features(observations.points, variables, source, required_names=())
    observations = replace(observations, variables=[*variables], values=values)
    rows = _select_usable_rows(observations, variables, extrapolate, on_message)
    observations = _select_learnable_species(
        observations.select_rows(rows), min_presences, on_message
    )
    is_model_site = rows >= first_model_site
    if is_model_site.any():
        _report_model_sites(observations, is_model_site, on_message)
    # The model's sites count as background here, so that the records alone set the block size.
    split = assign_folds(observations, options, source, seed=seed, on_message=on_message)

    dataset = _create_dataset(model, observations, split.labels)
    dataset = replace(dataset, is_background=observations.is_background & ~is_model_site)
    # In the fit, one new species' records are not absences of another.
    is_absence = observations.is_background | (observations.background is None)
    absence_weights = np.zeros(len(rows))
    absence_weights[is_absence] = compute_absence_weights(
        dataset.is_background[is_absence], BACKGROUND_FRACTION
    )
    return TransferData(
        dataset=dataset,
        absence_weights=absence_weights,
        species=observations.species,
        fold_count=split.fold_count,
        background=observations.background,
        training={
            "stack_fingerprint": stack.fingerprint if stack else None,
            "covariates": list(observations.points.supplied),
            "plots": int((~observations.is_background).sum()),
            "model_sites": int(is_model_site.sum()),
            "split": split.metadata,
            "seed": seed,
            UNFITTED_VARIABLES_KEY: _find_unfitted_variables(model, dataset, observations.species),
        },
    )


def _sample_model_sites(model: Model, stack: Stack, seed: int) -> Points | None:
    """Return the cell centres of random plots that the model trained on, or None if too few.

    They are the absences of the trained species too, so the new scores are on the same scale. A
    presence-only model's background points count, since its sites may be those of one species.
    """
    if (held_out := model.held_out) is None:
        return None
    lon, lat = np.vstack(
        [held_out.training_coordinates, held_out.coordinates[held_out.is_background]]
    ).T
    on_land = np.flatnonzero(stack.sample_points([], lon, lat).on_land)
    if len(on_land) < MIN_MODEL_SITE_COUNT:
        return None
    rows = np.random.default_rng(seed).permutation(on_land)[:MAX_MODEL_SITE_COUNT]
    # Records are moved to their cells' centres too.
    return Points(*stack.grid.get_cell_centres(*stack.grid.locate_cells(lon[rows], lat[rows])))


def _report_model_sites(
    observations: Observations, is_model_site: NDArray[np.bool_], on_message: MessageCallback
) -> None:
    """Warn of each species whose records are in one country, while most of those sites are not.

    Leaving out the sites in other countries was worse on validation plots, even for such records.
    """
    on_message(f"Other species' sites: {is_model_site.sum():,} of the model's own plots.")
    countries, labels = locate_countries(observations.points.lon, observations.points.lat), []
    for species, is_present in zip(observations.species, observations.presences.T, strict=True):
        counts = np.bincount(countries[is_present & (countries >= 0)], minlength=1)
        index, is_confined = counts.argmax(), counts.max() > ONE_COUNTRY_FRACTION * counts.sum()
        if is_confined and np.mean(countries[is_model_site] == index) < 0.5:
            labels.append(f"{species.name} ({load_countries()[0][index]})")
    if labels:
        on_message(
            f"Warning: all or nearly all records of {format_name_list(labels, limit=10)} are in "
            "one country, and the model's plots elsewhere count as absences. If the species also "
            "occurs abroad, its range will be too small there: add records from other countries."
        )


def _read_observations(
    model: Model, options: SurveyOptions, stack: Stack | None, on_message: MessageCallback
) -> Observations:
    """Read the tables as `train` does, with the model's definition of each covariate."""
    names = split_names(options.covariates)
    for name in names:
        if name not in model.variables:
            raise MaskSDMError(
                f"--covariates names '{name}', which is no variable of the model '{model.name}'. "
                f"The nearest are: {suggest_names(name, model.variables)}."
            )
    options = replace(
        options,
        categorical=[name for name in names if model.variables[name].categorical],
        units={name: units for name in names if (units := model.variables[name].units)},
        exclude=(),  # It names the model's variables, which the stack may lack.
    )
    if options.plots:
        return read_plots(options.plots, options, FeatureSource(stack), on_message)
    return read_records(options, FeatureSource(stack), on_message, BACKGROUND_COUNT)


def _resolve_inputs(
    model: Model,
    points: Points,
    options: SurveyOptions,
    stack: Stack | None,
    on_message: MessageCallback,
) -> tuple[list[TrainedVariable], FeatureSource]:
    """Select the variables that a prediction at `points` would use, with the same checks."""
    inputs = RequestInputs(points.supplied, points.supplied, points.has_coordinates)
    selection, source, warnings, unchecked_layers = resolve_variables(
        model, stack, None, split_names(options.exclude), inputs
    )
    if stack and stack.scenario:
        warnings.append(
            f"The stack '{stack.name}' is a scenario. Unless the species were recorded under its "
            f"conditions, use its base '{stack.scenario.base}'."
        )
    for warning in warnings:
        on_message(f"Warning: {warning}")
    on_message(f"Variables: {selection.describe_groups()}.")
    if unchecked_layers:
        on_message(
            "Not checked against the model, because they cover too few held-out plots: "
            f"{format_name_list(unchecked_layers, limit=10)}."
        )
    return [model.variables[name] for name in selection.names], source


def _remove_existing_species(
    model: Model, observations: Observations, skip_existing: bool, on_message: MessageCallback
) -> Observations:
    names = [species.name for species in observations.species]
    is_new = np.array([normalize_species_name(name) not in model.species_indices for name in names])
    if existing := list(compress(names, ~is_new)):
        cause = f"The model '{model.name}' already has {format_name_list(existing, limit=10)}."
        if not (skip_existing and is_new.any()):
            remedy = ", or pass --skip-existing to add only the others" if is_new.any() else ""
            raise MaskSDMError(
                f"{cause} A species is never replaced: give it another name in the table{remedy}."
            )
        on_message(f"{cause} These {len(existing):,} species are skipped.")
    return observations.select_species(is_new)


def _select_usable_rows(
    observations: Observations,
    variables: list[TrainedVariable],
    extrapolate: bool,
    on_message: MessageCallback,
) -> NDArray[np.intp]:
    """Return the indices of the plots that a map would score, and report the presences lost."""
    features = torch.from_numpy(observations.values)
    is_empty = compute_missing_mask(variables, features).all(dim=1).numpy()
    is_outside = compute_out_of_bounds_mask(variables, features).numpy() & (not extrapolate)
    is_site = ~observations.is_background
    if empty_count := (is_empty & is_site).sum():
        on_message(f"Dropped {empty_count:,} plots: no value for any of the model's variables.")
    if (is_dropped := is_outside & is_site).any():
        [example] = BoundsCheck(variables, [""]).describe_rows(features[is_dropped][:1])
        counts = observations.presences[is_dropped].sum(axis=0)
        losses = [
            f"{species.name} ({count:,} of {species.presences:,})"
            for species, count in zip(observations.species, counts, strict=True)
            if count
        ]
        on_message(
            f"Warning: dropped {is_dropped.sum():,} plots outside the model's training conditions. "
            f"In one, {example}. Presences lost: {format_name_list(losses or ['none'], limit=10)}. "
            "--extrapolate keeps them, but the encoder has never seen such conditions."
        )
    if background_count := ((is_empty | is_outside) & ~is_site).sum():
        on_message(
            f"Dropped {background_count:,} background points: no values, or outside the model's "
            "training conditions."
        )
    return np.flatnonzero(~(is_empty | is_outside))


def _select_learnable_species(
    observations: Observations, min_presences: int, on_message: MessageCallback
) -> Observations:
    """Keep the species with enough presences and absences among the usable plots."""
    counts = observations.presences.sum(axis=0)
    absence_counts = (
        observations.is_background.sum()
        if observations.background
        else len(observations.presences) - counts
    )
    is_learnable = (counts >= min_presences) & (absence_counts >= MIN_PRESENCES)
    criterion = f"{min_presences} presences and {MIN_PRESENCES} absences among the usable plots"
    if not is_learnable.any():
        remedy = (
            "Add plots within the model's training conditions, or train a new model."
            if counts.max() < min_presences
            else "Add plots without the species or background points, or leave out --plots."
        )
        raise MaskSDMError(
            f"No new species has {criterion}; the maximum is {counts.max():,} presences. {remedy}"
        )
    if names := [species.name for species in compress(observations.species, ~is_learnable)]:
        on_message(f"Excluded species without {criterion}: {format_name_list(names, limit=10)}.")
    species = [
        Species(entry.name, int(count))
        for entry, count in zip(observations.species, counts, strict=True)
    ]
    return replace(observations, species=species).select_species(is_learnable)


def _find_unfitted_variables(
    model: Model, dataset: SurveyDataset, species: list[Species]
) -> dict[str, list[str]]:
    """Return, by species, the variables that too few of its presences or absences have."""
    has_value = ~compute_missing_mask(model.card.variables, torch.from_numpy(dataset.values))

    def has_enough_values(plot_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        counts: NDArray[np.int64] = has_value.numpy()[plot_mask].sum(axis=0)
        return (counts >= MIN_PRESENCES) | (2 * counts >= int(plot_mask.sum()))

    masks = (~(has_enough_values(p) & has_enough_values(~p)) for p in dataset.presences.T)
    return {
        entry.name: list(compress(model.variables, mask))
        for entry, mask in zip(species, masks, strict=True)
        if mask.any()
    }


def _create_dataset(
    model: Model, observations: Observations, split_labels: NDArray[np.uint8]
) -> SurveyDataset:
    """Return the observations with all the model's columns, which are NaN unless selected."""
    points, variables = observations.points, model.card.variables
    values = np.full((len(points), sum(v.size for v in variables)), np.nan, dtype=np.float32)
    columns = get_column_indices(variables, [v.name for v in observations.variables])
    values[:, columns] = observations.values
    return replace(observations, values=values).to_dataset(split_labels)


def _append_background(observations: Observations, points: Points) -> Observations:
    """Append `points` as background points. The caller samples `values` again."""
    if (folds := observations.user_fold_indices) is not None:
        folds = extend_labels_to_background(folds, observations.points, points)
    return replace(
        observations,
        points=observations.points.concatenate(points),
        presences=np.pad(observations.presences, ((0, len(points)), (0, 0))),
        is_background=np.pad(observations.is_background, (0, len(points)), constant_values=True),
        user_fold_indices=folds,
    )
