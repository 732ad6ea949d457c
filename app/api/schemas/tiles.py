"""The queries and JSON responses of the tile routes."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, Field, model_validator

from masksdm.app.prediction.metadata import ResultMetadata
from masksdm.app.prediction.request import AreaRequest, StrictModel
from masksdm.model.inference.backend import Precision

# The query parameters that WMTS clients add to every URL.
WMTS_PARAMETERS = "service", "request", "version", "acceptversions"


class TileQuery(AreaRequest):
    """One band of a map of the whole stack."""

    bbox: ClassVar[None] = None  # type: ignore[misc]
    polygon: ClassVar[None] = None  # type: ignore[misc]
    precision: Precision = Field(
        "fast", description=AreaRequest.model_fields["precision"].description
    )
    band: str | None = Field(None, description="The name of a band. By default, the first.")
    span: str | None = Field(None, description="LOW,HIGH: the values that the colours cover.")


class WmtsQuery(TileQuery):
    """A `TileQuery` that ignores the parameters of the WMTS protocol."""

    @model_validator(mode="before")
    @classmethod
    def _remove_wmts_parameters(cls, query: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in query.items() if key.lower() not in WMTS_PARAMETERS}


class StackQuery(StrictModel):
    """A query about one stack."""

    stack: str | None = Field(None, description="A name from /v1/stacks. By default, the first.")


class CellQuery(StackQuery):
    """A point on a stack, in degrees."""

    lon: float = Field(ge=-180, le=180)
    lat: float = Field(ge=-90, le=90)


class CellCentre(BaseModel):
    """The centre of a stack's cell."""

    centre: Sequence[float] | None = Field(
        description="Longitude and latitude, or null outside the stack."
    )


class TileLegend(ResultMetadata):
    """The meaning of a tile layer's colours."""

    species: str | None = Field(description="Null for a product that is not of one species.")
    band: str
    bands: list[str]
    meaning: str
    units: str
    span: Sequence[float] | None = Field(description="The colours' value range. Null for classes.")
    colours: list[str] = Field(description="Evenly spaced over `span`, or one for each class.")
    classes: dict[int, str]


class TileJSON(BaseModel):
    """A TileJSON 3.0 document, with the layer's legend under `masksdm`."""

    tilejson: str = "3.0.0"
    name: str
    tiles: list[str]
    minzoom: int = 0
    maxzoom: int
    bounds: list[float]
    masksdm: TileLegend
