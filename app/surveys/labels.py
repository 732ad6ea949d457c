"""Reading the columns that assign plots to splits, folds or regions."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from masksdm.app.inputs.points import Points
from masksdm.app.inputs.tables.table import Table
from masksdm.app.surveys.options import MAX_FOLD_COUNT
from masksdm.common import MaskSDMError, format_name_list, normalize_variable_name
from masksdm.model.dataset import TEST, TRAIN, VALIDATION
from masksdm.rasters.geodesy import convert_to_cartesian

SPLIT_LABELS_BY_NAME = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "val", "valid"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def read_split_labels(table: Table, column_name: str, rows: NDArray[np.intp]) -> NDArray[np.uint8]:
    """Return the split label of each of `rows`."""
    column = table.require_column([normalize_variable_name(column_name)])
    labels = table.read_text(column).str.lower().map(SPLIT_LABELS_BY_NAME)
    if (is_invalid := labels.isna() & labels.index.isin(rows)).any():
        raise table.create_cell_error(is_invalid, column, "it must be train, validation or test")
    return np.array(labels.iloc[rows], np.uint8)


def read_fold_indices(table: Table, column_name: str, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the fold index of each of `rows`. Each distinct name or number is one fold."""
    column = table.require_column([normalize_variable_name(column_name)])
    names = table.read_text(column).str.casefold().str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if (is_empty := (names == "") & names.index.isin(rows)).any():
        raise table.create_cell_error(is_empty, column, "every row needs a fold")
    indices, distinct_names = pd.factorize(names.iloc[rows], sort=True)
    if not 2 <= len(distinct_names) <= MAX_FOLD_COUNT:
        raise MaskSDMError(
            f"--fold-column '{column_name}' has {len(distinct_names):,} distinct value(s) "
            f"({format_name_list(distinct_names, limit=5)}); cross-validation needs from 2 to "
            f"{MAX_FOLD_COUNT} folds."
        )
    return indices


def read_region_names(table: Table, column_name: str, rows: NDArray[np.intp]) -> NDArray[np.str_]:
    """Return the region of each of `rows`. The rows without one form a region of their own."""
    names = table.read_text(table.require_column([normalize_variable_name(column_name)]))
    return np.array(names.iloc[rows].replace("", "(no region)"), dtype=str)


def extend_labels_to_background(
    site_labels: NDArray[np.intp], sites: Points, background: Points
) -> NDArray[np.intp]:
    """Return the fold or region of `sites`, and then of `background`: that of the nearest site.

    Without coordinates, the background points are spread evenly over the labels.
    """
    if sites.is_valid.all() and background.is_valid.all():
        tree = KDTree(convert_to_cartesian(sites.lon, sites.lat))
        labels = site_labels[tree.query(convert_to_cartesian(background.lon, background.lat))[1]]
    else:
        labels = np.resize(np.unique(site_labels), len(background))
    return np.concatenate([site_labels, labels])
