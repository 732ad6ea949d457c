"""The `masksdm` command, which lists all subcommands."""

import gc
import os

import click

from masksdm.app.cli import (
    add_species,
    align,
    analysis,
    download,
    evaluate,
    inspect,
    predict,
    serve,
    train,
)
from masksdm.common import MaskSDMError


class ErrorReportingGroup(click.Group):
    """A command group that reports a user's error as a message, without a traceback."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (MaskSDMError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=ErrorReportingGroup,
    commands=[
        download.download_source,
        inspect.inspect_paths,
        align.align_rasters,
        train.train,
        train.import_checkpoint,
        add_species.add_species,
        evaluate.evaluate,
        predict.predict_points,
        predict.predict_map,
        predict.summarize_area,
        analysis.report_skill,
        analysis.report_importance,
        analysis.report_curves,
        serve.serve,
        serve.demo,
    ],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="masksdm")
def main() -> None:
    """Species distribution maps from any subset of variables: align, train, then serve."""
    # In MB. GDAL's block cache otherwise grows with a raster's size, to 5% of the machine's memory.
    os.environ.setdefault("GDAL_CACHEMAX", "64")
    # At the default of 700, the garbage collector traverses all of PyTorch's objects too often.
    gc.set_threshold(20_000)
