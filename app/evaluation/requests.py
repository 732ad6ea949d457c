"""The requests for skill, importance and response curves."""

from pydantic import Field

from masksdm.app.prediction.request import Names, SelectionRequest, VariableNames
from masksdm.app.products.product import StackName
from masksdm.app.products.ranges import ThresholdOptions
from masksdm.app.products.shapley import ShapleyOptions


class AnalysisRequest(SelectionRequest):
    """An analysis of a model on its held-out plots, for some species and variables."""

    stack: StackName | None = Field(
        None,
        description="A name from /v1/stacks. By default, the first. The analysis uses the "
        "variables that a map on this stack would use.",
    )


class SkillRequest(ThresholdOptions, AnalysisRequest):
    """A request for each species' AUC, TSS, omission and Boyce index."""


class ImportanceRequest(ShapleyOptions, AnalysisRequest):
    """A request for each group's or variable's Shapley value of AUC."""


class CurvesRequest(AnalysisRequest):
    """A request for response curves."""

    species: Names = Field(description="Names from /v1/species.")
    along: VariableNames = Field(
        [], description="The variables and groups to vary. By default, each selected variable."
    )
