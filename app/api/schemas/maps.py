"""The requests and file responses of maps, for both synchronous maps and jobs."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar

from fastapi.responses import FileResponse
from pydantic import Field, WithJsonSchema

from masksdm.app.prediction.plan import Plan
from masksdm.app.prediction.request import AreaRequest, BBoxField
from masksdm.rasters.writers.formats import MapFormat

MEDIA_TYPES = {
    "geotiff": "image/tiff; application=geotiff; profile=cloud-optimized",
    "netcdf": "application/x-netcdf",
}
FILE_EXTENSIONS = {"geotiff": "tif", "netcdf": "nc"}
# The decorator arguments of a route that returns a map file.
MAP_FILE_ROUTE: dict[str, Any] = {
    "response_class": FileResponse,
    "status_code": 200,
    "responses": {200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
}


class MapRequest(AreaRequest):
    """A map of an area, with its file format."""

    format: MapFormat = "geotiff"


class AreaQuery(AreaRequest):
    """An `AreaRequest` in a query string, where the bbox is text and there is no polygon."""

    bbox: Annotated[BBoxField, WithJsonSchema({"type": "string"})] | None = Field(
        None, description=AreaRequest.model_fields["bbox"].description
    )
    polygon: ClassVar[None] = None  # type: ignore[misc]


class MapQuery(AreaQuery, MapRequest):
    """A `MapRequest` in a query string."""


def build_file_name(plan: Plan, file_format: MapFormat) -> str:
    """Return a download's name: the species if there is exactly one, and then the product."""
    species = plan.bands.species if len(plan.bands.species) == 1 else []
    stem = re.sub(r"\W+", "_", " ".join([*species, plan.product_name]))
    return f"{stem}.{FILE_EXTENSIONS[file_format]}"


def create_map_response(
    path: Path,
    file_format: MapFormat,
    file_name: str,
    headers: dict[str, str],
    valid_cell_count: int | None,
) -> FileResponse:
    """Return the map at `path` as a download, with `valid_cell_count` in MaskSDM-Cells."""
    return FileResponse(
        path,
        headers=headers | {"MaskSDM-Cells": str(valid_cell_count)},
        media_type=MEDIA_TYPES[file_format],
        filename=file_name,
    )
