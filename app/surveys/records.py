"""Reading presence-only records. Other species' sites and background points act as absences."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from masksdm.app.inference.features import FeatureSource, sample_point_features
from masksdm.app.inputs.points import Points
from masksdm.app.inputs.tables.reader import read_table
from masksdm.app.inputs.tables.table import LATITUDE, LONGITUDE, PLOT_ID, SPECIES, Table
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys import cleaning, regions
from masksdm.app.surveys.labels import (
    extend_labels_to_background,
    read_fold_indices,
    read_region_names,
)
from masksdm.app.surveys.occurrences import Occurrences, read_taxa
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.plots import Observations, filter_usable_plots
from masksdm.app.surveys.status import read_presence_mask
from masksdm.app.surveys.variables import read_points, read_variables
from masksdm.common import MaskSDMError, Variable, format_name_list, split_names
from masksdm.model.statistics.calibration import MIN_PRESENCES
from masksdm.rasters.catalogue import CATALOGUE

POLYGON_SUFFIXES = (".geojson", ".json", ".shp")
# A file with one of these suffixes holds either a table of points or polygons.
CONTAINER_SUFFIXES = (".gpkg", ".zip")
MIN_BACKGROUND_COUNT = 20


def read_records(
    options: SurveyOptions,
    feature_source: FeatureSource,
    on_message: MessageCallback,
    background_count: int = regions.BACKGROUND_COUNT,
) -> Observations:
    """Read, clean and thin the records in `options.occurrences`, and append background points."""
    stack = feature_source.stack
    expected_columns = (
        *SPECIES,
        *LONGITUDE,
        *LATITUDE,
        *options.plot_columns,
        *cleaning.METADATA_COLUMNS,
        *split_names([options.presence_column or ""]),
        *([] if stack else CATALOGUE),
    )
    table = read_table(options.occurrences, expected_columns, expected_columns_only=True)
    if not table.has_coordinates and table.find_column(PLOT_ID) is not None and stack:
        raise MaskSDMError(f"{table.name} has plot ids and no coordinates. Add --plots.")
    if table.find_column(SPECIES) is None:
        raise MaskSDMError(
            f"{table.name} has no column called species. Its columns are: "
            f"{format_name_list(table.header, limit=20)}. If it has a column for each species, "
            "pass it as --plots too."
        )
    variables, covariates, points = read_variables(options, table, feature_source)
    names = read_taxa(table, options.rank)
    covariate_columns = {
        column for covariate in covariates for column in table.find_variable_columns(covariate.name)
    }
    is_present = read_presence_mask(table, options.presence_column, covariate_columns, on_message)

    rejection_masks = {
        f"no {options.rank} name": (names == "").to_numpy(),
        "marked as absent": ~is_present.to_numpy(),
        **cleaning.compute_rejection_masks(table, points, options, stack),
    }
    rows = _select_clean_rows(rejection_masks, names, points, on_message)
    rows = rows[_filter_points("Records", points.select_rows(rows), feature_source, on_message)]
    sites, site_indices = _thin_points(points.select_rows(rows), feature_source)
    occurrences = Occurrences.from_rows(site_indices, names.iloc[rows])
    on_message(
        f"Thinned to {len(occurrences.plot_indices):,}, one per species and "
        f"{'cell' if stack else 'location'}."
    )
    species, presences = occurrences.build_presence_matrix(
        np.ones(len(sites), dtype=bool), options.min_presences or MIN_PRESENCES, on_message
    )

    first_rows = rows[np.unique(site_indices, return_index=True)[1]]
    background, description = _create_background(
        options,
        sites,
        points.select_rows(first_rows),
        presences,
        covariates,
        feature_source,
        background_count,
        on_message,
    )
    if len(background) < MIN_BACKGROUND_COUNT:
        raise MaskSDMError(
            f"The background is {description}; expected at least {MIN_BACKGROUND_COUNT} points. "
            "Use another --background, a larger --buffer, or a stack with smaller cells."
        )
    on_message(f"Background: {description}.")
    all_points, fold_indices = sites.concatenate(background), None
    if options.fold_column:
        # A site with records of several folds belongs to that of its first record.
        site_folds = read_fold_indices(table, options.fold_column, first_rows)
        fold_indices = extend_labels_to_background(site_folds, sites, background)
    region_names = None
    if options.region_column:
        site_regions = read_region_names(table, options.region_column, first_rows)
        regions_by_index, indices = np.unique(site_regions, return_inverse=True)
        region_names = regions_by_index[extend_labels_to_background(indices, sites, background)]
    return Observations(
        variables=variables,
        species=species,
        points=all_points,
        values=sample_point_features(all_points, variables, feature_source, required_names=())[0],
        presences=np.pad(presences, ((0, len(background)), (0, 0))),
        is_background=np.arange(len(all_points)) >= len(sites),
        background=description,
        user_fold_indices=fold_indices,
        region_names=region_names,
    )


def _select_clean_rows(
    rejection_masks: dict[str, NDArray[np.bool_]],
    names: "pd.Series[str]",
    points: Points,
    on_message: MessageCallback,
) -> NDArray[np.intp]:
    """Return the indices of the rows that no mask rejects, without duplicates.

    Duplicates are removed last, so that a rejected record never displaces a valid copy.
    """
    records = pd.DataFrame({"name": names, "lon": points.lon, "lat": points.lat})
    rows = np.flatnonzero(~np.any(list(rejection_masks.values()), axis=0))
    rows = rows[~(records.iloc[rows].duplicated().to_numpy() & points.is_valid[rows])]
    reasons = [reason for reason, mask in rejection_masks.items() if mask.any()]
    if len(rows) < len(records):
        on_message(
            f"Cleaning keeps {len(rows):,} of {len(records):,} records. Reasons may overlap:"
        )
    if duplicate_count := (records.duplicated() & points.is_valid).sum():
        on_message(f"  {duplicate_count:,}: duplicates of another record's name and coordinates.")
    for reason in reasons:
        on_message(f"  {rejection_masks[reason].sum():,}: {reason}.")
    if not len(rows):
        raise MaskSDMError(f"No record remains after cleaning: {format_name_list(reasons)}.")
    return rows


def _filter_points(
    label: str, points: Points, feature_source: FeatureSource, on_message: MessageCallback
) -> NDArray[np.intp]:
    """Return the indices of the usable records or background points, and report the others."""
    if feature_source.stack:
        _, reasons = sample_point_features(
            Points(points.lon, points.lat),
            [CATALOGUE["longitude"]],
            feature_source,
            required_names=(),
        )
    else:
        has_value = np.full(len(points), feature_source.satclip is not None)
        for supplied in points.supplied.values():
            has_value |= ~np.isnan(supplied.values[:, 0])
        reasons = np.select(
            [points.has_coordinates & ~points.is_valid, ~has_value],
            ["no usable coordinates", "no values"],
            "",
        )
    return np.flatnonzero(
        filter_usable_plots(label, reasons, points, feature_source.stack, on_message)
    )


def _thin_points(points: Points, feature_source: FeatureSource) -> tuple[Points, NDArray[np.intp]]:
    """Return one site for each occupied cell, at its centre, and the site index of each point."""
    if feature_source.stack:
        grid = feature_source.stack.grid
        points = Points(
            *grid.get_cell_centres(*grid.locate_cells(points.lon, points.lat)), points.supplied
        )
    if not points.has_coordinates:  # Rows with equal values may be different sites.
        return points, np.arange(len(points))
    _, first_indices, site_indices = np.unique(
        np.column_stack([points.lon, points.lat]), axis=0, return_index=True, return_inverse=True
    )
    return points.select_rows(first_indices), site_indices


def _create_background(
    options: SurveyOptions,
    sites: Points,
    records: Points,
    presences: NDArray[np.bool_],
    covariates: list[Variable],
    feature_source: FeatureSource,
    count: int,
    on_message: MessageCallback,
) -> tuple[Points, str]:
    """Return the background points, read from a table or sampled, and their description."""
    path, stack = options.background, feature_source.stack
    source = _read_background_file(path, covariates) if path else None
    if path and isinstance(source, Table):
        points = read_points(
            source, covariates, options.crs, needs_coordinates=sites.has_coordinates
        )
        # If only the background had coordinates, the model could identify it by them.
        if not sites.has_coordinates:
            points = Points(points.lon * np.nan, points.lat * np.nan, points.supplied)
        rows = _filter_points("Background rows", points, feature_source, on_message)
        points, _ = _thin_points(points.select_rows(rows), feature_source)
        is_distant = sites.has_coordinates and regions.is_mostly_distant(points, sites)
        warning = f", most over {regions.DISTANT_KM} km from any record" if is_distant else ""
        return points, f"{len(points):,} points from {path.name}{warning}"
    if stack is None or covariates:
        raise MaskSDMError(
            "Background points need the same variables as the records, and only a stack provides "
            "values for random cells. Add --background with a table that has the same columns."
        )
    if isinstance(source, regions.Region):
        region = source
    elif options.buffer:
        region = regions.create_buffer_region(sites.lon, sites.lat, options.buffer)
    else:
        region = regions.create_default_region(sites, records, presences, stack.grid, on_message)
    points = Points(*regions.sample_land_cells(stack, region, count))
    if outside_count := (~region.contains(sites.lon, sites.lat)).sum():
        on_message(
            f"{outside_count:,} of the {len(sites):,} cells with records are not "
            f"{region.description}."
        )
    return points, f"{len(points):,} random land cells {region.description}"


def _read_background_file(path: Path, covariates: list[Variable]) -> Table | regions.Region:
    """Return the table of points in `path`, or else the region inside its polygons."""
    if path.suffix.lower() == ".kml":
        raise MaskSDMError(
            f"--background '{path.name}' has an unsupported format. Export polygons as GeoJSON, a "
            "GeoPackage or a shapefile, or points as CSV."
        )
    if path.suffix.lower() in POLYGON_SUFFIXES:
        return regions.read_polygon_region(path)
    try:
        return read_table(path, (*LONGITUDE, *LATITUDE, *(item.name for item in covariates)))
    except MaskSDMError as table_error:
        if path.suffix.lower() not in CONTAINER_SUFFIXES:
            raise
        try:
            return regions.read_polygon_region(path)
        except MaskSDMError as polygon_error:
            raise MaskSDMError(
                f"--background '{path.name}' can't be read. As points: {table_error} As polygons: "
                f"{polygon_error}"
            ) from None
