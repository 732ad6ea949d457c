"""The queries and responses that describe the server, its models and stacks, and the products."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from masksdm.app.prediction.request import StrictModel
from masksdm.model.checkpoint import Species
from masksdm.rasters.stack import Layer, Scenario


class ModelQuery(StrictModel):
    """A query about one model."""

    model: str | None = Field(None, description="A name from /v1/models. By default, the first.")


class VariablesQuery(ModelQuery):
    """A model, and the stack in which to look for its variables."""

    stack: str | None = Field(None, description="A name from /v1/stacks. By default, the first.")


class SpeciesQuery(ModelQuery):
    """A search among a model's species."""

    q: str = Field("", description="Part of a name, in any letter case.")
    limit: int = Field(100, ge=1, le=20_000)
    offset: int = Field(0, ge=0)


class HealthStatus(BaseModel):
    """The server's version, and how it runs the default model."""

    status: str
    version: str
    device: str
    encoder: str = Field(description="Which implementation of the encoder is used, and why.")


class ResourceInfo(BaseModel):
    """The fields that models and stacks share."""

    name: str
    fingerprint: str
    description: str | None


class ModelInfo(ResourceInfo):
    """A loaded model."""

    encoder: str
    members: int
    background: str | None = Field(description="A presence-only model's background points.")
    species_count: int = Field(serialization_alias="n_species")
    groups: dict[str, list[str]]
    training: dict[str, Any]


class StackInfo(ResourceInfo):
    """A loaded stack."""

    crs: str
    bbox: Sequence[float]
    resolution: Sequence[float]
    width: int
    height: int
    layers: list[Layer]
    scenario: Scenario | None


class VariableInfo(BaseModel):
    """A variable of a model, with its availability in a stack."""

    name: str
    group: str
    units: str | None
    depth: str | None
    title: str | None
    size: int = Field(description="The number of components, which is above 1 for a vector.")
    classes: Sequence[float] | None = Field(description="A categorical variable's known codes.")
    training_range: Sequence[float]
    available: bool = Field(description="Whether the stack supplies it. If not, a point can.")
    reason: str | None = Field(description="Why it is not available.")


class ProductInfo(BaseModel):
    """A product, with the options that it takes in addition to those of every request."""

    name: str
    description: str
    options: dict[str, dict[str, Any]] = Field(
        description="Each option's JSON schema. The format `stack` marks a name from /v1/stacks."
    )


class ModelList(BaseModel):
    """The loaded models."""

    models: list[ModelInfo]


class StackList(BaseModel):
    """The loaded stacks."""

    stacks: list[StackInfo]


class VariableList(BaseModel):
    """The variables of a model."""

    variables: list[VariableInfo]


class ProductList(BaseModel):
    """The registered products."""

    products: list[ProductInfo]


class SpeciesPage(BaseModel):
    """One page of the `total` species that match a search."""

    total: int
    limit: int
    offset: int
    species: list[Species]
