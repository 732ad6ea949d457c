"""The workflow that adds species to a model, as new heads on its frozen encoders."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from masksdm.app.inference.added_species import UNFITTED_VARIABLES_KEY, describe_unfitted_variables
from masksdm.app.progress import MessageCallback, ProgressTracker, ignore_message, ignore_progress
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.summary import compute_held_out_summary
from masksdm.app.training.transfer_data import prepare_transfer_data
from masksdm.common import MaskSDMError
from masksdm.model.checkpoint import MODEL_FORMAT, AddedSpeciesData, Addition, Model, save_model
from masksdm.model.held_out import HeldOutPlots
from masksdm.model.inference.folds import PlotPredictor
from masksdm.model.nn.network import Network
from masksdm.model.training.transfer import fit_heads
from masksdm.rasters.stack import Stack


def add_species(
    model: Model,
    options: SurveyOptions,
    stack: Stack | None,
    output_directory: Path,
    *,
    skip_existing: bool = False,
    extrapolate: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    on_message: MessageCallback = ignore_message,
    track_progress: ProgressTracker = ignore_progress,
) -> None:
    """Write a copy of `model` that also has the species in the tables that `options` names.

    Args:
        model: The model to extend. It is not changed.
        options: The tables, and how to read them and form folds. `covariates` and `exclude` name
            variables of `model`.
        stack: The stack that provides variable values, or None if the tables hold them all.
        output_directory: The model directory to create.
        skip_existing: Whether to ignore the species that `model` has, instead of raising an error.
        extrapolate: Whether to keep the plots that are far outside the training conditions.
        seed: The seed of random folds, of the masks and of the sample of the model's plots.
        overwrite: Whether to replace an existing model at `output_directory`.
        on_message: Receives the data summary and the out-of-fold AUCs.
        track_progress: Tracks the fits.

    Raises:
        MaskSDMError: If the tables, `stack` or `output_directory` are invalid, `model` already has
            one of the species, no species has enough usable plots, or the folds can't be formed.
    """
    MODEL_FORMAT.check_target(output_directory, overwrite=overwrite)
    data = prepare_transfer_data(
        model,
        options,
        stack,
        skip_existing=skip_existing,
        extrapolate=extrapolate,
        seed=seed,
        on_message=on_message,
    )
    card = model.card
    with track_progress(f"Fitting {len(data.species):,} species") as on_progress:
        heads = fit_heads(
            model.engine,
            data.dataset,
            data.absence_weights,
            variables=card.variables,
            trained_species=model.species_sets[0].indices,
            fold_count=data.fold_count,
            seed=seed,
            on_progress=on_progress,
        )
    if not np.isfinite(heads).all():
        raise MaskSDMError("The fit diverged. Check the variables for extreme values.")
    summary = compute_held_out_summary(
        PlotPredictor.from_fold_heads(model.engine, heads[1:], first_index=0),
        data.dataset,
        card.variables,
        {species.name: index for index, species in enumerate(data.species)},
        data.background,
    )
    addition = Addition(
        species_count=len(data.species),
        background=data.background,
        training=data.training | {"test_auc": summary.mean_aucs},
    )
    added_data = AddedSpeciesData(
        held_out=HeldOutPlots.from_dataset(data.dataset), fold_heads=heads[1:]
    )
    save_model(
        output_directory,
        [*map(_append_heads, model.engine.networks, heads[0])],
        replace(
            card, species=[*card.species, *data.species], additions=[*card.additions, addition]
        ),
        model.held_out,
        model.satclip,
        added_data=[*model.added_data, added_data],
        overwrite=overwrite,
    )
    on_message(
        f"Wrote {output_directory}: the {len(card.species):,} species of '{model.name}', and "
        f"{len(data.species):,} more."
    )
    for warning in describe_unfitted_variables(data.training[UNFITTED_VARIABLES_KEY]):
        on_message(f"Warning: {warning}")
    for message in summary.iterate_messages():
        on_message(message)


def _append_heads(network: Network, heads: NDArray[np.float32]) -> Network:
    """Return a copy of `network` with the further outputs `heads` (species_count, size + 1)."""
    weights, rows = network.state_dict(), torch.from_numpy(heads)
    for name, new_values in ("head.weight", rows[:, :-1]), ("head.bias", rows[:, -1]):
        weights[name] = torch.cat([weights[name].cpu(), new_values])
    extended = Network(
        input_layout=network.input_layout,
        species_count=len(weights["head.bias"]),
        architecture=network.architecture,
    )
    extended.load_state_dict(weights)
    return extended
