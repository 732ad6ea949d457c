"""The commands that create a model: `masksdm train` and `masksdm import-checkpoint`."""

import re
from pathlib import Path
from typing import Any, Literal

import click

from masksdm.app.cli.options import (
    FILE,
    PATH,
    PositiveNumber,
    crs_option,
    device_option,
    names_option,
    output_options,
    survey_column_options,
)
from masksdm.app.progress import print_message, show_progress

satclip_option = click.option(
    "--satclip",
    metavar="FILE|NAME",
    help="SatCLIP's location encoder: a file, or a name such as microsoft/SatCLIP-ViT16-L40.",
)


def _parse_units(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if invalid := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"Expected NAME=UNITS, such as slope=percent; got '{invalid[0]}'.")
    return dict(pair.split("=", 1) for pair in pairs)


def _parse_year_range(
    context: click.Context, option: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d{4})?-(\d{4})?", text if "-" in text else f"{text}-{text}"):
        return float(match[1] or "-inf"), float(match[2] or "inf")
    raise click.BadParameter(f"Expected a range such as 1970-2000, 1990- or -2000; got '{text}'.")


@click.command()
@click.option("--plots", type=FILE, help="A table with the columns plot_id, longitude, latitude.")
@click.option(
    "--occurrences",
    type=FILE,
    required=True,
    help="A long or wide table of plot_id and species. Without --plots, a table of presence-only "
    "records with the columns species, longitude, latitude.",
)
@click.option(
    "--stack", type=PATH, help="The stack to sample. Without one, all values come from the table."
)
@names_option("--covariates", "Table columns to use as additional variables.")
@names_option("--categorical", "Table columns of class codes to use as additional variables.")
@click.option(
    "--units",
    multiple=True,
    metavar="NAME=UNITS",
    callback=_parse_units,
    help="The units of a covariate.",
)
@names_option("--exclude", "Variables and groups to exclude.")
@click.option(
    "--location/--no-location",
    default=None,
    help="Whether longitude and latitude are variables.  [default: for 500 or more surveyed plots]",
)
@satclip_option
@crs_option()
@survey_column_options()
@click.option(
    "--min-presences",
    type=click.IntRange(1),
    help="Exclude species with fewer presences.  [default: 20; presence-only: 5]",
)
@click.option(
    "--rank",
    type=click.Choice(["species", "genus"], case_sensitive=False),
    default="species",
    help="The taxonomic rank to model.",
)
@click.option(
    "--years",
    metavar="FIRST-LAST",
    callback=_parse_year_range,
    help="Presence-only: the years of the records to use, such as 1970-2000 or 1990-.",
)
@names_option(
    "--basis",
    "Presence-only: the bases of record to use, such as HUMAN_OBSERVATION.  "
    "[default: all except fossil and living specimens]",
)
@click.option(
    "--max-uncertainty",
    type=PositiveNumber(1e8),
    metavar="METRES",
    help="Presence-only: drop records with a larger coordinate uncertainty.  "
    "[default: the cell size]",
)
@click.option(
    "--background",
    type=FILE,
    help="Presence-only: polygons to sample background points in, as GeoJSON, a GeoPackage or a "
    "shapefile, or else a table of points.",
)
@click.option(
    "--buffer",
    type=PositiveNumber(5000),
    metavar="KM",
    help="Presence-only: the maximum distance from a background point to a record.  "
    "[default: up to 200]",
)
@click.option(
    "--split",
    type=click.Choice(["blocks", "random"], case_sensitive=False),
    help="How to select the held-out plots.  [default: blocks]",
)
@click.option(
    "--split-column",
    metavar="NAME",
    help="A column that labels each plot as train, validation or test.",
)
@click.option(
    "--folds",
    type=int,
    metavar="K",
    help="The number of cross-validation folds. 0 holds out validation and test plots instead.  "
    "[default: 5 for presence-only records and for under 3,000 plots, otherwise 0]",
)
@click.option("--fold-column", metavar="NAME", help="A column that assigns each row to a fold.")
@click.option(
    "--block-size",
    type=PositiveNumber(180),
    metavar="DEGREES",
    help="The size of a spatial block.  [default: from the plots' extent, at least three cells]",
)
@click.option(
    "--encoder",
    type=click.Choice(["transformer", "resnet"], case_sensitive=False),
    help="The network architecture. resnet is much faster on a CPU.  "
    "[default: transformer for surveys of 500 or more plots, otherwise resnet]",
)
@click.option(
    "--size",
    type=click.Choice(["auto", "paper"], case_sensitive=False),
    default="auto",
    help="The size of the network: fitted to the data, or the paper's, which is much slower.",
)
@click.option(
    "--preset",
    type=click.Choice(["default", "paper"], case_sensitive=False),
    default="default",
    help="The training settings. paper uses exactly those of the paper.",
)
@click.option(
    "--epochs",
    type=click.IntRange(1),
    help="The maximum number of epochs.  [default: 100; paper: 300; with folds: from the data]",
)
@click.option(
    "--members",
    "member_count",
    type=click.IntRange(1, 100),
    help="The number of networks to train, with consecutive seeds. Their scores are averaged. "
    "With folds, it is rounded up to a multiple of their number.  "
    "[default: 1, or 1 or 2 for each fold]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="The random seed of training, and of the split. Spatial folds do not depend on it.",
)
@device_option()
@output_options("model")
def train(
    stack: Path | None,
    satclip: str | None,
    encoder: Literal["transformer", "resnet"] | None,
    size: Literal["auto", "paper"],
    preset: Literal["default", "paper"],
    epochs: int | None,
    member_count: int | None,
    seed: int,
    device: str,
    out: Path,
    overwrite: bool,
    **survey_options: Any,
) -> None:
    """Train a model on surveyed plots, or on presence-only records.

    With --plots, a species that is not listed for a plot counts as absent from it.
    """
    if preset == "paper" and encoder == "resnet":
        raise click.UsageError(
            f"--preset paper requires the transformer, but --encoder is {encoder}. Remove one of "
            "the two options."
        )

    from masksdm.app.inference.features import FeatureSource
    from masksdm.app.inputs.downloads.satclip import load_satclip
    from masksdm.app.surveys.options import SurveyOptions
    from masksdm.app.training.train import train_model
    from masksdm.model.inference.backend import get_backend
    from masksdm.model.training.sizing import NetworkOptions
    from masksdm.rasters.stack import Stack

    train_model(
        SurveyOptions(**survey_options),
        FeatureSource(Stack(stack) if stack else None, load_satclip(satclip) if satclip else None),
        out,
        NetworkOptions(encoder=encoder, size=size, preset=preset, epochs=epochs, seed=seed),
        member_count=member_count,
        overwrite=overwrite,
        backend=get_backend(device),
        on_message=print_message,
        track_progress=show_progress,
    )


@click.command("import-checkpoint")
@click.argument("file", type=FILE)
@click.option("--data", type=PATH, required=True, help="The authors' data directory.")
@satclip_option
@click.option(
    "--block-size",
    type=PositiveNumber(180),
    default=1.0,
    metavar="DEGREES",
    help="The block size of the split that FILE was trained on. Some published models use 5.",
)
@output_options("model")
def import_checkpoint(
    file: Path, data: Path, satclip: str | None, block_size: float, out: Path, overwrite: bool
) -> None:
    """Create a model from the weights and data that the MaskSDM authors publish."""
    from masksdm.app.inference.compatibility import check_compatibility
    from masksdm.app.inputs.downloads.satclip import load_satclip
    from masksdm.app.training import import_checkpoint as workflow
    from masksdm.model.checkpoint import Model

    workflow.import_checkpoint(
        file,
        data,
        out,
        satclip=load_satclip(satclip) if satclip else None,
        block_size=block_size,
        overwrite=overwrite,
        on_message=print_message,
    )
    for reason in check_compatibility(Model(out), None).rejection_reasons.values():
        click.echo(f"Warning: {reason}", err=True)
