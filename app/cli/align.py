"""The command `align`."""

from pathlib import Path
from typing import Any

import click

from masksdm.app.cli.options import FILE, PATH, PositiveNumber, names_option, output_options
from masksdm.app.progress import show_progress
from masksdm.common import split_names


class ChoiceList(click.Choice[str]):
    """A comma-separated list of choices."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [click.Choice.convert(self, name.strip(), param, ctx) for name in value.split(",")]


@click.command("align")
@click.argument("files", nargs=-1)
@click.option(
    "--recipe",
    "recipe_path",
    type=FILE,
    help="A TOML file that lists the layers, instead of FILES.",
)
@click.option("--bbox", metavar="W,S,E,N", help="The extent to keep, in degrees.")
@click.option("--crs", help="The stack's CRS, such as EPSG:3035.")
@click.option(
    "--resolution",
    type=PositiveNumber(1e7),
    metavar="SIZE",
    help="The size of a cell, in the units of the CRS.",
)
@click.option("--land", metavar="LAYER", help="The layer whose valid cells are land, or 'any'.")
@click.option(
    "--derive",
    type=ChoiceList(["slope", "aspect"], case_sensitive=False),
    metavar="slope,aspect",
    help="Layers to compute from the elevation layer.",
)
@names_option("--categorical", "Layers that hold classes, not continuous values.")
@click.option(
    "--base", type=PATH, help="Create a scenario: this stack, with these layers replaced."
)
@click.option(
    "--present",
    multiple=True,
    metavar="FILE",
    help="Present-day layers on a coarser scenario's grid. Repeat it, or quote a pattern.",
)
@output_options("stack")
def align_rasters(
    files: tuple[str, ...],
    recipe_path: Path | None,
    base: Path | None,
    present: tuple[str, ...],
    categorical: tuple[str, ...],
    out: Path,
    overwrite: bool,
    **overrides: Any,
) -> None:
    """Resample rasters onto one grid, as a stack.

    FILES may be patterns, directories and zip archives. The first layer sets the grid and the land
    mask, unless options override them.
    """
    if bool(files) == bool(recipe_path):
        raise click.UsageError("Give either raster files or --recipe.")

    from masksdm.rasters.alignment.align import align_stack
    from masksdm.rasters.alignment.summary import describe_alignment
    from masksdm.rasters.sources.recipe import create_recipe, read_recipe
    from masksdm.rasters.stack import Stack
    from masksdm.rasters.validation.issues import LayerValidationError

    overrides["categorical"] = split_names(categorical) if categorical else None
    overrides["present"] = create_recipe(present).layers if present else None
    recipe = (read_recipe(recipe_path) if recipe_path else create_recipe(files)).model_copy(
        update={key: value for key, value in overrides.items() if value is not None}
    )
    try:
        with show_progress("Aligning") as on_progress:
            result = align_stack(
                recipe,
                out,
                base=Stack(base) if base else None,
                overwrite=overwrite,
                on_progress=on_progress,
            )
    except LayerValidationError as error:
        # With `files`, the message suggests a complete recipe.
        raise LayerValidationError(error.issues, files) from error
    click.echo("\n".join(describe_alignment(result, out)))
