"""The commands `points`, `map` and `summary`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from masksdm.app.cli.options import (
    FILE,
    PATH,
    check_output_path,
    combine_options,
    crs_option,
    names_option,
    optional_output_options,
    output_options,
    scheduler_option,
    write_result,
)
from masksdm.app.cli.requests import (
    PRODUCTS_EPILOG,
    parse_request,
    product_options,
    selection_options,
)
from masksdm.app.products.registry import DEFAULT_PRODUCT
from masksdm.app.progress import print_message, show_progress
from masksdm.common import LOCATION, format_name_list, write_atomically

if TYPE_CHECKING:
    from masksdm.app.prediction.plan import Plan

PRODUCT_HELP = f"One of the products listed below.  [default: {DEFAULT_PRODUCT}]"
STACK_HELP = "A directory from masksdm align. Repeat it to compare several scenarios."


def _read_polygon_option(context: click.Context, option: click.Parameter, path: Path) -> object:
    from masksdm.app.inputs.polygons import read_polygon

    return path and read_polygon(path)


_area_options = combine_options(
    click.option("--stack", type=PATH, multiple=True, required=True, help=STACK_HELP),
    click.option("--bbox", metavar="W,S,E,N", help="In degrees.  [default: the whole stack]"),
    click.option(
        "--polygon",
        type=FILE,
        callback=_read_polygon_option,
        help="A GeoJSON file, GeoPackage or shapefile of the area to keep.",
    ),
)


@click.command("points", epilog=PRODUCTS_EPILOG)
@click.argument("file", type=FILE)
@selection_options()
@click.option(
    "--stack",
    type=PATH,
    multiple=True,
    help=f"{STACK_HELP} Without one, all values come from the table.",
)
@names_option("--covariates", "Columns that replace the stack's layers.")
@crs_option()
@product_options(PRODUCT_HELP)
@click.option("--top", type=int, metavar="K", help="Only each row's K best species, ranked.")
@output_options("CSV file")
def predict_points(file: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Score the rows of a table that has longitude and latitude."""
    from masksdm.app.inputs.tables.reader import read_table
    from masksdm.app.prediction.point_table import write_result_csv
    from masksdm.app.prediction.points import get_expected_columns, plan_table
    from masksdm.app.prediction.request import TableRequest

    check_output_path(out, [".csv", ".txt"], options, overwrite=overwrite)
    request, registry = parse_request(TableRequest, **options)
    table = read_table(file, get_expected_columns(registry.get_model()))
    point_plan = plan_table(request, registry, table)
    with (
        write_atomically(out, overwrite=overwrite) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as csv_file,
    ):
        unscored_count = write_result_csv(point_plan, table, csv_file)
    _print_plan(point_plan.plan)
    if ignored_columns := [
        name
        for name in point_plan.plan.selection.names
        if name not in (*LOCATION, *point_plan.points.supplied)
        and table.find_column([name]) is not None
    ]:
        click.echo(
            "Some variables were read from the stack although the table has them. To use the "
            f"table's values, add --covariates {','.join(ignored_columns)}"
        )
    note = f", {unscored_count:,} without a score (see the reason column)" if unscored_count else ""
    click.echo(f"Wrote {out}: {len(table.rows):,} row(s){note}.")


@click.command("map", epilog=PRODUCTS_EPILOG)
@selection_options("required if the product has a band for each species")
@_area_options
@product_options(PRODUCT_HELP)
@scheduler_option("the tiles")
@output_options("GeoTIFF (.tif) or NetCDF file (.nc)")
def predict_map(out: Path, overwrite: bool, scheduler: str | None, **options: Any) -> None:
    """Write a map as a cloud-optimised GeoTIFF, or as CF NetCDF.

    After an interruption, the same command resumes from the finished tiles.
    """
    from masksdm.app.jobs.executors import create_executor
    from masksdm.app.jobs.runner import write_map_file
    from masksdm.app.prediction.maps import plan_map
    from masksdm.app.prediction.request import AreaRequest

    check_output_path(out, [".tif", ".tiff", ".nc"], options, overwrite=overwrite)
    executor = create_executor(scheduler)
    map_plan = plan_map(*parse_request(AreaRequest, **options))
    with show_progress("Mapping") as on_progress:
        valid_cell_count = write_map_file(
            map_plan,
            out,
            "netcdf" if out.suffix.lower() == ".nc" else "geotiff",
            executor,
            overwrite=overwrite,
            on_progress=on_progress,
            on_message=print_message,
        )
    _print_plan(map_plan.plan)
    grid = map_plan.grid
    click.echo(
        f"Wrote {out}: {grid.width:,} by {grid.height:,} cells over {grid.bbox}, "
        f"{valid_cell_count:,} with a value."
    )


@click.command("summary")
@selection_options("required")
@_area_options
@product_options("range or change.  [default: range, or change with --baseline]")
@optional_output_options("A .json file")
def summarize_area(out: Path | None, overwrite: bool, **options: Any) -> None:
    """Report the suitable area, or the areas lost, kept and gained in a scenario."""
    from masksdm.app.prediction.request import AreaRequest
    from masksdm.app.prediction.zonal.summary import compute_summary

    check_output_path(out, [".json"], options, overwrite=overwrite)
    with show_progress("Summing") as on_progress:
        summary = compute_summary(*parse_request(AreaRequest, **options), on_progress=on_progress)
    _print_warnings(summary.warnings)
    write_result(summary, out, overwrite=overwrite)


def _print_plan(plan: "Plan") -> None:
    fields = {
        "variables": ", ".join(plan.selection.names),
        "groups": plan.selection.describe_groups(),
        "codes": dict(plan.bands.legend),
        **plan.product.options.model_dump(mode="json"),
        **plan.product.metadata,
        "not checked, because they cover too few held-out plots": plan.unchecked_layers,
    }
    for key, value in fields.items():
        if value not in (None, [], {}):
            click.echo(f"{key.replace('_', ' ').capitalize()}: {_format_value(value)}")
    _print_warnings(plan.warnings)


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key} {_format_value(item)}" for key, item in value.items() if item is not None]
    if isinstance(value, list):
        return format_name_list(map(_format_value, value), limit=10)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
