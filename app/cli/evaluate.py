"""The command `masksdm evaluate`."""

from pathlib import Path
from typing import Any

import click

from masksdm.app.cli.options import (
    FILE,
    PATH,
    crs_option,
    device_option,
    names_option,
    output_options,
    survey_column_options,
)
from masksdm.app.cli.requests import field_options
from masksdm.app.cli.train import train
from masksdm.app.products.ranges import ThresholdOptions

# The options of `train` that clean presence-only records and draw their background.
RECORD_OPTION_NAMES = "years", "basis", "max_uncertainty", "background", "buffer"


@click.command()
@click.option("--model", type=PATH, required=True, help="A model directory.")
@click.option(
    "--variables",
    multiple=True,
    metavar="A,B",
    help="An additional subset of variables and groups. Repeat it for several subsets.",
)
@click.option(
    "--species",
    multiple=True,
    metavar="NAME",
    help="A species to draw errors and response curves for.  [default: the six most common]",
)
@click.option("--explain/--no-explain", default=True, help="Add importance and response curves.")
@field_options(ThresholdOptions.model_fields)
@click.option("--plots", type=FILE, help="Independent plots, to compare with the model's own.")
@click.option(
    "--occurrences",
    type=FILE,
    help="The species that occur in --plots or, without it, independent presence-only records.",
)
@click.option(
    "--region-column",
    metavar="NAME",
    help="The column of the plots or records that names their regions.  [default: clusters]",
)
@click.option(
    "--stack",
    type=PATH,
    help="The source of the independent plots' values. Without it, all come from the table.",
)
@names_option("--covariates", "Columns of the table that replace the stack's layers.")
@crs_option()
@survey_column_options()
@device_option()
@output_options("report directory")
def evaluate(
    model: Path,
    variables: tuple[str, ...],
    species: tuple[str, ...],
    explain: bool,
    threshold: str | None,
    stack: Path | None,
    device: str,
    out: Path,
    overwrite: bool,
    **survey_options: Any,
) -> None:
    """Write a report of skill, calibration, errors by region, importance and response curves."""
    if any((stack, *survey_options.values())) and not survey_options["occurrences"]:
        raise click.UsageError(
            "These options describe independent data. Give both --plots and --occurrences for "
            "surveys, or --occurrences alone for presence-only records."
        )

    from masksdm.app.evaluation.evaluate import evaluate_model
    from masksdm.app.evaluation.independent import read_independent_datasets
    from masksdm.app.evaluation.requests import SkillRequest
    from masksdm.app.inference.scorer import find_species_indices
    from masksdm.app.progress import print_message, show_progress
    from masksdm.app.reports.explanations import Explanations, compute_explanations
    from masksdm.app.reports.summary import iterate_summary_lines
    from masksdm.app.reports.writer import PAGE_FILE, REPORT_FORMAT, write_report
    from masksdm.app.surveys.options import SurveyOptions
    from masksdm.model.checkpoint import Model
    from masksdm.model.inference.backend import get_backend
    from masksdm.rasters.stack import Stack

    REPORT_FORMAT.check_target(out, overwrite=overwrite)
    request = SkillRequest.from_options(threshold=threshold)
    loaded_model, datasets = Model(model, get_backend(device)), []
    find_species_indices(loaded_model, species or None)  # Rejects a name before the long work.
    if survey_options["occurrences"]:
        loaded_stack, options = Stack(stack) if stack else None, SurveyOptions(**survey_options)
        datasets = read_independent_datasets(loaded_model, loaded_stack, options, print_message)
    evaluations = evaluate_model(
        loaded_model, datasets, variables, request.threshold, show_progress
    )
    explanations = [
        compute_explanations(evaluation, species, show_progress) if explain else Explanations()
        for evaluation in evaluations
    ]
    write_report(evaluations, explanations, species, out, overwrite=overwrite)
    for evaluation in evaluations:
        if len(evaluations) > 1:
            click.echo(f"\n{evaluation.title}")
        click.echo("\n".join(iterate_summary_lines(evaluation)))
    click.echo(f"Wrote {out / PAGE_FILE}.")


evaluate.params.extend(option for option in train.params if option.name in RECORD_OPTION_NAMES)
