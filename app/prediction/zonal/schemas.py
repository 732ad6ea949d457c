"""The JSON result of a summary. All areas are in square kilometres."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from masksdm.app.prediction.metadata import ResultMetadata

FAR_DISTANCE_KM = 100


class SuitableArea(BaseModel):
    """An area, with the fractions of it that are less reliable.

    The fractions overlap. They are null for an empty area, or if they can't be determined.
    """

    km2: float
    novel: float | None = Field(
        description="A selected variable is outside the range of the training plots."
    )
    far_from_plots: float | None = Field(
        description=f"More than {FAR_DISTANCE_KM} km from every training plot."
    )
    with_gaps: float | None = Field(description="Scored without some of the selected variables.")


class ChangeAreas(BaseModel):
    """The area of each class of change, and the net change of the range."""

    lost_km2: float
    kept_km2: float
    gained_km2: float
    absent_km2: float
    percent_with_dispersal: float | None = Field(
        description="The net change if the species reaches all of the gained area."
    )
    percent_without_dispersal: float | None = Field(
        description="The net change if the species reaches none of the gained area."
    )


class RunAreas(ChangeAreas):
    """The change for one ensemble member, scenario and threshold rule."""

    member: int
    scenario: str
    threshold: str


class SpeciesRange(BaseModel):
    """The range of one species."""

    species: str
    suitable: SuitableArea
    interval_km2: tuple[float, float] = Field(
        description="The least and the greatest area, over the 95% interval of the threshold and "
        "over the members of an ensemble."
    )


class SpeciesChange(ChangeAreas):
    """The change of one species' range."""

    species: str
    present: SuitableArea
    present_not_assessed_km2: float = Field(
        description="Suitable in the baseline but nodata on the change map, so in no other field."
    )
    future_with_dispersal: SuitableArea
    future_without_dispersal: SuitableArea
    by_scenario: dict[str, ChangeAreas]
    lowest: ChangeAreas = Field(description="Each field's minimum over the runs.")
    highest: ChangeAreas = Field(description="Each field's maximum over the runs.")
    runs: list[RunAreas]


class AreaSummary(ResultMetadata):
    """The areas of each species' range, or of its change."""

    land_km2: float
    not_assessed_km2: float = Field(description="Land that is nodata on the map.")
    results: Sequence[SpeciesRange | SpeciesChange]
