"""The Python API, which returns point predictions as a DataFrame and maps as a DataArray."""

import csv
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rioxarray  # noqa: F401  The import registers the `rio` accessor.
import xarray as xr

from masksdm.app.inference.cache import Cache
from masksdm.app.inference.resources import PathRegistry
from masksdm.app.inputs.tables.reader import parse_table
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.metadata import build_provenance_tags
from masksdm.app.prediction.point_table import get_result_columns, get_score_cells
from masksdm.app.prediction.points import get_expected_columns, plan_table
from masksdm.app.prediction.request import AreaRequest, TableRequest
from masksdm.app.progress import show_progress
from masksdm.common import MaskSDMError
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.rasters.stack import Stack


class Predictor:
    """A model on a stack. Its methods take the options of the commands, by the same names.

    An invalid option or input raises `MaskSDMError`. Warnings are issued with `warnings.warn`.

    Args:
        model: A directory from `masksdm train`.
        stack: A directory from `masksdm align`. A call's `stack` option overrides it.
        cache_mb: The size in MiB of the cache that speeds up a map of another species with the
            same area and variables.
        device: "cpu", "cuda", or "auto", which selects "cuda" if a GPU is available.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        stack: str | PathLike[str] | None = None,
        *,
        cache_mb: int = 1024,
        device: str = "auto",
    ) -> None:
        self.model = Model(Path(model), get_backend(device))
        self.stack = None if stack is None else Stack(Path(stack))
        self._registry = PathRegistry(
            [self.model], [self.stack] if self.stack else [], Cache(max(0, cache_mb) * 2**20)
        )

    @property
    def species(self) -> list[str]:
        """The names of the model's species."""
        return [species.name for species in self.model.card.species]

    def points(
        self, table: pd.DataFrame, species: str | Sequence[str] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Return a copy of `table` with the results as more columns, and provenance in `attrs`.

        Args:
            table: One row for each point, with longitude and latitude columns.
            species: One name or several. By default, all species.
            **options: The options of `masksdm points`, such as `variables`, `product`,
                `covariates`, `crs` and `top`.
        """
        if not isinstance(table, pd.DataFrame):
            raise MaskSDMError(
                f"table is a {type(table).__name__}; expected a DataFrame, as from pandas.read_csv."
            )
        request = TableRequest.from_options(species=species, **options)
        # The CSV reader parses the frame, so that a frame and its CSV file give the same scores.
        csv_bytes = table.to_csv(index=False, na_rep="NA", quoting=csv.QUOTE_ALL).encode()
        parsed_table = parse_table(csv_bytes, "The DataFrame", get_expected_columns(self.model))
        point_plan = plan_table(request, self._registry, parsed_table)
        columns = get_result_columns(point_plan, parsed_table.header)
        results = pd.DataFrame(
            [
                [*get_score_cells(point_plan, row), " ".join(row.missing_variables), row.reason]
                for row in point_plan.iterate_results()
            ],
            index=table.index,
            columns=columns,
        )
        _emit_warnings(point_plan.plan.warnings)
        score_columns = [] if request.top else point_plan.plan.bands.names
        dtypes = {**dict.fromkeys(score_columns, "float"), "missing": "str", "reason": "str"}
        frame = pd.concat([table, results.astype(dtypes)], axis=1)
        frame.attrs.update(build_provenance_tags(point_plan.plan).items())
        return frame

    def map(self, species: str | Sequence[str] | None = None, **options: Any) -> xr.DataArray:
        """Return a map in memory, with its CRS and transform in `rio` and provenance in `attrs`.

        Args:
            species: One name or several. Required if the product has a band for each species.
            **options: The options of `masksdm map`, such as `variables` and `product`. `bbox` is
                (west, south, east, north), and `polygon` is a shapely geometry or a GeoJSON
                mapping, both in degrees.

        Returns:
            A float32 array named after the product, with the dimensions (band, y, x) and NaN for
            nodata.
        """
        map_plan = plan_map(AreaRequest.from_options(species=species, **options), self._registry)
        plan, grid = map_plan.plan, map_plan.grid
        values = np.empty((len(plan.bands), grid.height, grid.width), dtype=np.float32)
        counts_by_tile = []
        with show_progress("Mapping") as on_progress:
            for window, prediction in map_plan.predict_tiles(on_progress):
                bands, map_window = map_plan.rasterize_tile(window, prediction)
                values[:, *map_window.toslices()] = bands
                counts_by_tile.append(prediction.out_of_bounds_counts)
        map_plan.report_out_of_bounds(counts_by_tile)
        _emit_warnings(plan.warnings)
        y, x = grid.axes
        array = xr.DataArray(
            values,
            {"band": plan.bands.names, "y": y, "x": x},
            name=plan.product_name,
            # rioxarray writes `long_name` as the descriptions of the bands.
            attrs={**map_plan.build_tags(), "long_name": tuple(plan.bands.names)},
        )
        array.rio.write_crs(grid.crs, inplace=True).rio.write_transform(
            grid.transform, inplace=True
        )
        array.rio.write_nodata(np.nan, inplace=True)
        return array


def _emit_warnings(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
