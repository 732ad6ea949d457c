"""Figures of importance, response curves, skill and calibration, and their encoding as PNG."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from masksdm.app.evaluation.comparison import METRIC_LABELS
from masksdm.app.evaluation.curves import CurvesResult, ResponseCurve
from masksdm.app.evaluation.evaluate import INTERNAL
from masksdm.app.evaluation.importance import ImportanceResult
from masksdm.app.evaluation.reliability import Reliability
from masksdm.app.evaluation.skill import SpeciesSkill
from masksdm.common import TooLargeError

# From Okabe and Ito's palette, which colour-blind readers can distinguish.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#999999"
# The lower limit of a logarithmic axis.
MIN_PREVALENCE = 1e-5
MAX_PANEL_COUNT, MAX_COLUMN_COUNT = 120, 4


def render_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG file, cropped to its content."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def draw_importance(importance: ImportanceResult) -> Figure:
    """Draw a bar for each player's mean Shapley value and, for several species, a dot for each."""
    mean, species_count = importance.mean, len(importance.results)
    players = sorted(mean.values, key=mean.values.__getitem__)
    figure = Figure((7, 1.2 + 0.3 * len(players)))
    axes = figure.add_subplot(xlabel="Shapley value of AUC x 100")
    errors = [100 * mean.standard_errors[p] for p in players] if mean.standard_errors else None
    axes.barh(players, [100 * mean.values[player] for player in players], xerr=errors, color=BLUE)
    title = escape_mathtext(importance.results[0].species)
    if species_count > 1:
        title = f"{species_count:,} species (dots) and their mean"
        for row, player in enumerate(players):
            values = [100 * result.values[player] for result in importance.results]
            axes.scatter(values, [row] * species_count, 6, "black", alpha=0.35, linewidths=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.margins(y=0.02)
    axes.set_title(f"{title}: AUC {mean.auc:.3f} on {importance.plots:,} plots", size=11)
    return figure


def draw_curves(curves: CurvesResult) -> Figure:
    """Draw a panel for each curve, or raise `TooLargeError` for more than `MAX_PANEL_COUNT`."""
    if (panel_count := len(curves.results)) > MAX_PANEL_COUNT:
        raise TooLargeError(
            f"The figure would have {panel_count:,} curves, and the limit is {MAX_PANEL_COUNT}. "
            "Name fewer species, or fewer variables in 'along'."
        )
    species_names = {curve.species for curve in curves.results}
    column_count = min(panel_count, MAX_COLUMN_COUNT)
    row_count = int(np.ceil(panel_count / column_count))
    height = 2.3 * row_count + 0.7
    figure = Figure((max(2.7 * column_count, 5), height))
    figure.subplots_adjust(top=1 - 0.7 / height, bottom=0.45 / height, hspace=0.55, wspace=0.25)
    for index, curve in enumerate(curves.results):
        ylabel = "" if index % column_count else "Suitability"
        axes = figure.add_subplot(
            row_count, column_count, index + 1, ylim=(-0.05, 1.02), ylabel=ylabel
        )
        _draw_curve(axes, curve)
        if len(species_names) > 1:
            axes.set_title(escape_mathtext(curve.species), size=9, style="italic")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="upper center",
        ncols=3,
        frameon=False,
        title=escape_mathtext(species_names.pop()) if len(species_names) == 1 else None,
    )
    return figure


def draw_skill_comparison(
    internal: Sequence[SpeciesSkill], independent: Sequence[SpeciesSkill]
) -> Figure:
    """Draw each species' independent AUC, TSS and omission against the internal ones."""
    figure = Figure((10, 3.2))
    figure.subplots_adjust(0.06, 0.15, 0.99, 0.92, 0.3)
    for axes, metric in zip(figure.subplots(1, 3), ("auc", "tss", "omission"), strict=True):
        x, y = values = np.array(
            [[getattr(skill, metric) for skill in skills] for skills in (internal, independent)],
            dtype=float,
        )
        limits = np.nanmin(values, initial=0.5 if metric == "auc" else 0) - 0.03, 1.03
        axes.axline((1, 1), slope=1, color=GREY, linewidth=0.8)
        axes.scatter(x, y, 16, BLUE, alpha=0.7, linewidths=0)
        axes.set(xlim=limits, ylim=limits, aspect=1, xlabel="Internal", ylabel="Independent")
        axes.set_title(METRIC_LABELS[metric], size=11)
    return figure


def draw_reliability(reliabilities: dict[str, Reliability]) -> Figure:
    """Draw each assessment's reliability curve, and its species' prevalences."""
    figure = Figure((9, 4))
    figure.subplots_adjust(0.07, 0.13, 0.99, 0.92, 0.25)
    curves, prevalences = figure.subplots(1, 2)
    lowest = 0.1
    for name, reliability in reliabilities.items():
        colour = BLUE if name == INTERNAL else ORANGE
        curves.plot(*reliability.curve, "o-", color=colour, label=name.capitalize())
        values = np.maximum(
            [reliability.predicted_prevalences, reliability.observed_prevalences], MIN_PREVALENCE
        )
        prevalences.scatter(*values, 16, colour, alpha=0.7, linewidths=0)
        lowest = min(lowest, np.nanmin(values) / 1.5)
    for axes in curves, prevalences:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, zorder=0)
    curves.set(xlabel="Predicted probability", ylabel="Observed frequency", aspect=1)
    curves.set_title("Reliability", size=11)
    curves.legend(frameon=False, loc="upper left")
    prevalences.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1), aspect=1)
    prevalences.set(xlabel="Predicted prevalence", ylabel="Observed prevalence")
    prevalences.set_title("Prevalence of each species", size=11)
    # Formulas as labels, and minor ticks, would take most of the time to draw.
    prevalences.minorticks_off()
    for axis in prevalences.xaxis, prevalences.yaxis:
        axis.set_major_formatter("{x:g}")
    return figure


def draw_auc_distributions(aucs: dict[str, NDArray[np.float64]], subsets: list[str]) -> Figure:
    """Draw a box plot of the species' AUCs for each of `subsets`, ignoring NaN."""
    aucs = {subset: aucs[subset] for subset in subsets}
    figure = Figure((8, 1 + 0.35 * len(aucs)))
    axes = figure.add_subplot(xlabel="AUC x 100 for each species")
    axes.boxplot(
        [100 * values[~np.isnan(values)] for values in aucs.values()],
        orientation="horizontal",
        tick_labels=list(aucs),
        medianprops={"color": ORANGE},
        flierprops={"markersize": 2},
    )
    axes.axvline(50, color=GREY, linestyle=":")
    axes.invert_yaxis()
    return figure


def _draw_curve(axes: Axes, curve: ResponseCurve) -> None:
    x = [f"{code:g}" for code in curve.values] if curve.is_categorical else curve.values
    styles = ("o", "s") if curve.is_categorical else ("-", "--")
    axes.plot(x, curve.alone, styles[0], color=BLUE, label="Alone")
    if curve.partial_dependence:
        axes.plot(x, curve.partial_dependence, styles[1], color=ORANGE, label="Partial dependence")
    if not curve.is_categorical:
        rug_heights = [-0.02] * len(curve.deciles)
        axes.plot(curve.deciles, rug_heights, "|", color=GREY, label="Deciles of the plots")
    axes.set_xlabel(
        escape_mathtext(f"{curve.variable} ({curve.units})" if curve.units else curve.variable)
    )


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, between which Matplotlib would parse the text as a formula."""
    return text.replace("$", r"\$")
