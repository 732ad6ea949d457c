"""The commands `skill`, `importance` and `curves`, which analyse a model on its held-out plots."""

from pathlib import Path
from typing import Any

import click

from masksdm.app.cli.options import (
    PATH,
    check_output_path,
    names_option,
    optional_output_options,
    write_result,
)
from masksdm.app.cli.requests import field_options, parse_request, selection_options
from masksdm.app.products.ranges import ThresholdOptions
from masksdm.app.products.shapley import ShapleyOptions
from masksdm.app.progress import show_progress

_stack_option = click.option(
    "--stack", type=PATH, help="Select the variables that a map on this stack would use."
)


@click.command("skill")
@selection_options()
@_stack_option
@field_options(ThresholdOptions.model_fields)
@optional_output_options("A .json file")
def report_skill(out: Path | None, overwrite: bool, **options: Any) -> None:
    """Report the AUC, TSS, omission and Boyce index of a variable subset, on held-out plots."""
    from masksdm.app.evaluation.requests import SkillRequest
    from masksdm.app.evaluation.skill import compute_skill

    check_output_path(out, [".json"], options, overwrite=overwrite)
    write_result(compute_skill(*parse_request(SkillRequest, **options)), out, overwrite=overwrite)


@click.command("importance")
@selection_options()
@_stack_option
@field_options(ShapleyOptions.model_fields)
@optional_output_options("A .json or .png file")
def report_importance(out: Path | None, overwrite: bool, **options: Any) -> None:
    """Report each group's or variable's Shapley value of AUC."""
    from masksdm.app.evaluation.importance import compute_importance
    from masksdm.app.evaluation.requests import ImportanceRequest
    from masksdm.app.reports.plots import draw_importance, render_png

    check_output_path(out, [".json", ".png"], options, overwrite=overwrite)
    with show_progress("Scoring coalitions") as on_progress:
        result = compute_importance(
            *parse_request(ImportanceRequest, **options), on_progress=on_progress
        )
    write_result(
        render_png(draw_importance(result)) if _is_png(out) else result, out, overwrite=overwrite
    )


@click.command("curves")
@selection_options("required")
@_stack_option
@names_option("--along", "The variables to vary.  [default: all selected variables]")
@optional_output_options("A .json or .png file")
def report_curves(out: Path | None, overwrite: bool, **options: Any) -> None:
    """Report response curves: for each variable alone, and as partial dependence."""
    from masksdm.app.evaluation.curves import compute_curves
    from masksdm.app.evaluation.requests import CurvesRequest
    from masksdm.app.reports.plots import draw_curves, render_png

    check_output_path(out, [".json", ".png"], options, overwrite=overwrite)
    result = compute_curves(*parse_request(CurvesRequest, **options))
    write_result(
        render_png(draw_curves(result)) if _is_png(out) else result, out, overwrite=overwrite
    )


def _is_png(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".png"
