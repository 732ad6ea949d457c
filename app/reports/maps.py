"""Maps of plots: their splits, their regions and a model's errors."""

from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from masksdm.app.evaluation.predictions import PlotPredictions
from masksdm.app.reports.plots import BLUE, GREY, ORANGE, escape_mathtext
from masksdm.model.statistics.calibration import MIN_PRESENCES
from masksdm.rasters.countries import load_countries

SPLIT_COLOURS = {"train": GREY, "validation": BLUE, "test": ORANGE, "independent": ORANGE}
PALETTE = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E6B800", "#56B4E9", "#000000")
MAX_GROUP_COUNT, MAX_SPECIES_COUNT = 20, 24
# The borders are too generalised for a smaller extent, in degrees.
MIN_BORDER_EXTENT = 1
# A map of rates has the finest grid that gives a rate to this fraction of the presences.
MIN_MAPPED_FRACTION, GRID_SIZES = 0.8, (40, 28, 20, 14, 10, 7, 5, 3)


class MapFrame:
    """The extent of some `points` (point_count, 2), of which at least one is not NaN.

    The markers are sized for `marker_count` points in each panel.
    """

    def __init__(self, points: NDArray[np.float64], marker_count: int) -> None:
        points = points[~np.isnan(points).any(axis=1)]
        self._crosses_antimeridian = np.ptp(points[:, 0] % 360) < np.ptp(points[:, 0]) / 2
        points = self.project(points).T
        self.extent = max(float(np.ptp(points, axis=0).max()), 0.01)
        # A transect would otherwise give a map without width.
        margins = np.maximum(0.05 * self.extent, (self.extent / 2 - np.ptp(points, axis=0)) / 2)
        self.lower, self.upper = points.min(axis=0) - margins, points.max(axis=0) + margins
        self.aspect = 1 / max(np.cos(np.radians(points[:, 1].mean())), 0.2)
        width, height = self.upper - self.lower
        self.height_ratio = float(np.clip(self.aspect * height / width, 0.4, 1.4))
        self.marker_size = float(np.clip(15_000 / marker_count, 1.5, 22))
        countries = load_countries()[1].geometries
        self.outlines = [
            shapely.get_coordinates(ring) + np.array([shift, 0])
            for shift in ((0, 360) if self.extent >= MIN_BORDER_EXTENT else ())
            for bounds in [(np.append(self.lower, self.upper) - [shift, 0, shift, 0]).tolist()]
            for ring in shapely.get_rings(
                shapely.get_parts(shapely.clip_by_rect(countries, *bounds))
            )
        ]

    def project(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the x and y of `points`, shape (2, point_count)."""
        lon, lat = points.T
        return np.array([lon % 360 if self._crosses_antimeridian else lon, lat])

    def create_panels(self, count: int, width: float) -> tuple[Figure, list[Axes]]:
        """Return a figure of `width` inches with `count` base maps, in rows of up to three."""
        column_count = min(count, 3 if self.height_ratio > 0.8 else 2)
        row_count = -(-count // column_count)
        height = row_count * (0.88 * width / column_count * self.height_ratio + 0.55)
        figure = Figure((width, height))
        figure.subplots_adjust(0.05, 0.3 / height, 0.99, 1 - 0.3 / height, 0.16, 0.2)
        for index in range(count):
            axes = figure.add_subplot(row_count, column_count, index + 1, aspect=self.aspect)
            axes.add_collection(
                PolyCollection(self.outlines, fc="#f4f4f0", ec="#b5b5b5", lw=0.5, zorder=0)
            )
            axes.set(xlim=(self.lower[0], self.upper[0]), ylim=(self.lower[1], self.upper[1]))
            axes.tick_params(labelsize=8)
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
                axis.set_major_formatter(FuncFormatter(_format_degrees))
        return figure, figure.axes


def _format_degrees(value: float, position: int) -> str:
    return f"{value - 360 * (value > 180):g}\N{DEGREE SIGN}"


def draw_group_map(coordinates: Mapping[str, NDArray[np.float64]]) -> Figure | None:
    """Draw each split's or region's plots, unless there are too many groups or no coordinates.

    Args:
        coordinates: Longitudes and latitudes by name, each of shape (plot_count, 2).
    """
    if not 0 < len(coordinates) <= MAX_GROUP_COUNT:
        return None
    if np.isnan(points := np.vstack([*coordinates.values()])).any(axis=1).all():
        return None
    frame = MapFrame(points, len(points))
    figure, [axes] = frame.create_panels(1, min(7, 5.5 / frame.height_ratio))
    for index, (name, group_points) in enumerate(coordinates.items()):
        colour = PALETTE[index] if len(coordinates) <= len(PALETTE) else colormaps["tab20"](index)
        x, y = frame.project(group_points)
        label = escape_mathtext(f" {name} ({len(x):,})")
        axes.scatter(x, y, frame.marker_size, [SPLIT_COLOURS.get(name, colour)], lw=0, label=label)
    scale = 6 / frame.marker_size**0.5
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=scale, frameon=False)
    return figure


def draw_error_rate_map(predictions: PlotPredictions, frame: MapFrame) -> Figure | None:
    """Draw the rates of omitted and of false presences in grid cells, pooled over the species.

    It is None if fewer than two species have a threshold. A background has no false presences.
    """
    has_range = np.array([value is not None for value in predictions.thresholds.values()])
    if has_range.sum() < 2:
        return None
    plots = predictions.plots
    presences, is_predicted = plots.presences[:, has_range], predictions.is_predicted[:, has_range]
    panels = {"Presences that are omitted": (presences & ~is_predicted, presences)}
    if not plots.is_background.any():
        panels["Absences that are predicted present"] = ~presences & is_predicted, ~presences
    (x, y), counts = frame.project(plots.coordinates), presences.sum(axis=1)
    for size in GRID_SIZES:
        steps = frame.extent / size * np.array([1, 1 / frame.aspect])
        edges = [*map(np.arange, frame.lower, frame.upper + steps, steps)]
        cell_counts = np.histogram2d(x, y, edges, weights=counts)[0]
        if cell_counts[cell_counts >= MIN_PRESENCES].sum() >= MIN_MAPPED_FRACTION * counts.sum():
            break
    figure, all_axes = frame.create_panels(len(panels), 5 * len(panels))
    for axes, (title, masks) in zip(all_axes, panels.items(), strict=True):
        errors, totals = (np.histogram2d(x, y, edges, weights=m.sum(axis=1))[0].T for m in masks)
        rates = errors / np.where(totals >= MIN_PRESENCES, totals, np.nan)
        mesh = axes.pcolormesh(*edges, rates, cmap="plasma_r", vmin=0, vmax=1, alpha=0.9)
        axes.add_collection(PolyCollection(frame.outlines, fc="none", ec="#555555", lw=0.4))
        axes.set_title(title, size=11)
    figure.colorbar(mesh, all_axes[-1].inset_axes((1.03, 0, 0.035, 1)), label="Fraction")
    return figure


def draw_species_error_maps(
    predictions: PlotPredictions, frame: MapFrame, species_names: Sequence[str]
) -> Figure | None:
    """Draw each plot's outcome for those of `species_names` that have a threshold, if any has."""
    names = [name for name in species_names if predictions.thresholds.get(name) is not None]
    if not (names := names[:MAX_SPECIES_COUNT]):
        return None
    plots, size = predictions.plots, frame.marker_size / min(len(names), 1.5)
    figure, all_axes = frame.create_panels(len(names), 10 if len(names) > 1 else 6)
    x, y = frame.project(plots.coordinates)
    for axes, name in zip(all_axes, names, strict=True):
        index = predictions.scorer.species_names.index(name)
        is_present, is_predicted = plots.presences[:, index], predictions.is_predicted[:, index]
        absence_label, false_label = (
            ("Background outside the range", "Background in the range")
            if plots.is_background.any()
            else ("Correct absence", "False presence")
        )
        for label, mask, colour, scale in (
            (absence_label, ~is_present & ~is_predicted, "#c8c8c8", 0.6),
            (false_label, ~is_present & is_predicted, "#F0D442", 1),
            ("Correct presence", is_present & is_predicted, BLUE, 1.2),
            ("Omitted presence", is_present & ~is_predicted, "#C0260B", 1.6),
        ):
            axes.plot(x[mask], y[mask], "o", c=colour, ms=(scale * size) ** 0.5, mew=0, label=label)
        omitted_count = (is_present & ~is_predicted).sum()
        title = f"{name}: {omitted_count:,} of {is_present.sum():,} omitted"
        axes.set_title(escape_mathtext(title), size=9)
    figure.legend(
        *all_axes[0].get_legend_handles_labels(),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=4 if len(names) > 1 else 2,
        markerscale=6 / size**0.5,
        frameon=False,
    )
    return figure
