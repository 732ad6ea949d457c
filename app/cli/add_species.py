"""The command `masksdm add-species`."""

from pathlib import Path
from typing import Any

import click

from masksdm.app.cli.options import (
    PATH,
    PositiveNumber,
    device_option,
    names_option,
    output_options,
)
from masksdm.app.cli.train import train
from masksdm.app.progress import print_message, show_progress

# The options of `train` that have the same meaning and default here.
SHARED_OPTION_NAMES = (
    *("plots", "occurrences", "stack", "crs", "id_column", "presence_column", "rank"),
    *("years", "basis", "max_uncertainty", "background", "split", "fold_column", "block_size"),
    "seed",
)


@click.command(
    "add-species",
    params=[
        click.Option(["--model"], type=PATH, required=True, help="The model to add species to."),
        *(option for option in train.params if option.name in SHARED_OPTION_NAMES),
    ],
)
@click.option(
    "--folds", type=int, metavar="K", help="The number of cross-validation folds.  [default: 5]"
)
@click.option(
    "--buffer",
    type=PositiveNumber(5000),
    metavar="KM",
    help="Presence-only: use only background points within this distance of a record, and none of "
    "the model's own plots.",
)
@click.option(
    "--min-presences",
    type=click.IntRange(1),
    help="Exclude species with fewer presences.  [default: 5]",
)
@names_option("--covariates", "The model's variables to read from the table, in the model's units.")
@names_option("--exclude", "The model's variables and groups to leave out of the fit.")
@click.option(
    "--skip-existing",
    is_flag=True,
    help="Ignore the species that the model already has, which are otherwise an error.",
)
@click.option(
    "--extrapolate",
    is_flag=True,
    help="Keep the plots that are far outside the model's training conditions.",
)
@device_option()
@output_options("model")
def add_species(
    model: Path,
    stack: Path | None,
    skip_existing: bool,
    extrapolate: bool,
    seed: int,
    device: str,
    out: Path,
    overwrite: bool,
    **survey_options: Any,
) -> None:
    """Add species to a model, from five or more records each, or from surveyed plots.

    The model's own species keep their scores, thresholds and skill.
    """
    from masksdm.app.surveys.options import SurveyOptions
    from masksdm.app.training import transfer as workflow
    from masksdm.model.checkpoint import Model
    from masksdm.model.inference.backend import get_backend
    from masksdm.rasters.stack import Stack

    workflow.add_species(
        Model(model, get_backend(device)),
        SurveyOptions(**survey_options),
        Stack(stack) if stack else None,
        out,
        skip_existing=skip_existing,
        extrapolate=extrapolate,
        seed=seed,
        overwrite=overwrite,
        on_message=print_message,
        track_progress=show_progress,
    )
