"""The JSON from which another process, or a later release, plans the same map."""

from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self, get_args

import shapely
from pydantic import BaseModel, Field
from rasterio.windows import Window

from masksdm.app.config import VERSION
from masksdm.app.inference.resources import Resource, ResourceRegistry
from masksdm.app.prediction.maps import MapPlan, plan_map
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.products.product import StackName
from masksdm.app.products.registry import OPTION_FIELDS
from masksdm.common import MaskSDMError, format_name_list, get_absolute_path
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack

# Format 1 stores these keys of `choices` even if they are null. Other options are stored only if
# they are set, so registering a product changes no existing map's identity.
_NULLABLE_KEYS = "top", "threshold", "by", "permutations"
_STACK_OPTION_NAMES = {
    name
    for name, field in OPTION_FIELDS.items()
    if StackName in (field.rebuild_annotation(), *get_args(field.annotation))
}


class InputChangedError(MaskSDMError):
    """A specification would no longer produce the map that was requested."""


class ResourceReference(BaseModel, frozen=True, serialize_by_alias=True):
    """The identity of a model or stack. The aliases are the stored keys."""

    name: str = Field(alias="name")
    fingerprint: str = Field(alias="fingerprint")

    @classmethod
    def from_resource(cls, resource: Model | Stack) -> Self:
        """Return the reference to `resource` in its current state."""
        return cls(name=resource.name, fingerprint=resource.fingerprint)

    def verify_resource(self, resource: Resource) -> Resource:
        """Return `resource`, or raise `InputChangedError` if its fingerprint differs."""
        if resource.fingerprint != self.fingerprint:
            raise InputChangedError(
                f"The {type(resource).__name__.lower()} '{self.name}' has changed since this map "
                f"was requested: its fingerprint was {self.fingerprint}, and is "
                f"{resource.fingerprint}. Request the map again."
            )
        return resource


class JobSpecification(BaseModel, frozen=True, serialize_by_alias=True):
    """A serialisable map plan. The aliases are the stored keys.

    Attributes:
        stacks: The stacks of the request's `stack` field.
        baseline: The product option of that name, which format 1 stores outside `options`.
        options: The other fields of the request. An option that names a stack holds a reference.
            `extrapolate` is true unless it is stored, since format 1 began without bounds.
        variable_names: The variables that the request resolved to.
        window: The column offset, row offset, width and height on the stack's grid.
        polygon: A GeoJSON geometry.
    """

    model: ResourceReference = Field(alias="model")
    stacks: list[ResourceReference] = Field(alias="stacks")
    baseline: ResourceReference | None = Field(alias="baseline")
    options: dict[str, Any] = Field(alias="choices")
    variable_names: list[str] = Field(alias="variables")
    window: tuple[int, int, int, int] = Field(alias="window")
    polygon: str | None = Field(alias="polygon")

    @classmethod
    def from_map_plan(cls, map_plan: MapPlan) -> Self:
        """Return the specification from which `create_map_plan` rebuilds `map_plan`."""
        plan, request = map_plan.plan, map_plan.plan.request
        stacks = [*map(ResourceReference.from_resource, plan.stacks)]
        product_options = request.model_dump(mode="json", include={*request.product_options})
        for option_name in product_options.keys() & _STACK_OPTION_NAMES:
            stack_name = get_absolute_path(Path(product_options[option_name])).name
            # An option's stack follows those of the request, which may have the same name.
            index = max(index for index, stack in enumerate(stacks) if stack.name == stack_name)
            product_options[option_name] = stacks.pop(index)
        return cls(
            model=ResourceReference.from_resource(plan.model),
            stacks=stacks,
            baseline=product_options.pop("baseline", None),
            choices={
                "species": request.species,
                "variables": request.variables,
                "exclude": request.exclude,
                "product": plan.product_name,
                "precision": request.precision,
                **dict.fromkeys(_NULLABLE_KEYS),
                **product_options,
                **({} if request.extrapolate else {"extrapolate": False}),
            },
            variables=plan.selection.names,
            window=map_plan.window.flatten(),
            polygon=None if map_plan.polygon is None else shapely.to_geojson(map_plan.polygon),
        )

    def compute_identity(self) -> str:
        """Return the name of the map's tile directory.

        It depends on the release, because the tiles of two releases might not match at the seams.
        """
        return sha256((VERSION + self.model_dump_json()).encode()).hexdigest()[:32]

    def create_map_plan(
        self,
        get_model: Callable[[ResourceReference], Model],
        get_stack: Callable[[ResourceReference], Stack],
    ) -> MapPlan:
        """Plan the map again, without a cache, from the resources that the callbacks return.

        Raises:
            InputChangedError: If a fingerprint or the resolved variables have changed.
        """
        model, references = self.model.verify_resource(get_model(self.model)), [*self.stacks]
        options = {"extrapolate": True} | self.options | {"baseline": self.baseline}
        for option_name in filter(options.get, _STACK_OPTION_NAMES):
            references.append(ResourceReference.model_validate(options[option_name]))
            options[option_name] = references[-1].name
        stacks = [reference.verify_resource(get_stack(reference)) for reference in references]
        request = AreaRequest.from_options(**options, stack=[stack.name for stack in self.stacks])
        map_plan = plan_map(request, ResourceRegistry([model], stacks))
        if changed_names := {*self.variable_names} ^ {*map_plan.plan.selection.names}:
            raise InputChangedError(
                f"This map would now use other variables ({format_name_list(sorted(changed_names))}"
                "), as happens when a model's held-out plots are removed. Request the map again."
            )
        return replace(
            map_plan, window=Window(*self.window), polygon=shapely.from_geojson(self.polygon)
        )
