"""The provenance of a result, as JSON fields and as a map's tags."""

import json
from typing import Any

from pydantic import BaseModel, Field

from masksdm.app.config import VERSION
from masksdm.app.inference.variable_selection import VariableSelection
from masksdm.app.prediction.plan import Plan


class GroupUsage(BaseModel):
    """How many of a group's variables were used, and how many the model knows."""

    used: int
    known: int


class SelectionMetadata(BaseModel):
    """The fields that every JSON result has."""

    model: str
    variables: list[str]
    groups: dict[str, GroupUsage]
    warnings: list[str] = Field(description="What was left out, or may not be what was intended.")


class ResultMetadata(SelectionMetadata):
    """The fields that every JSON prediction has."""

    stack: str | None
    product: str
    precision: str
    extrapolate: bool = Field(
        description="Whether locations far outside the training conditions are scored."
    )
    unchecked: list[str] = Field(
        description="Layers that cover too few of the model's plots to be compared with them."
    )
    details: dict[str, Any] = Field(
        description="Values specific to the product, such as thresholds or a legend."
    )


def build_selection_metadata(
    model_name: str, selection: VariableSelection, warnings: list[str]
) -> dict[str, Any]:
    """Return the fields of `SelectionMetadata` as JSON values."""
    return {
        "model": model_name,
        "variables": selection.names,
        "groups": selection.group_counts,
        "warnings": warnings,
    }


def build_result_metadata(plan: Plan) -> dict[str, Any]:
    """Return the fields of `ResultMetadata` as JSON values."""
    return build_selection_metadata(plan.model.name, plan.selection, plan.warnings) | {
        "stack": plan.stacks[0].name if plan.stacks else None,
        "product": plan.product_name,
        "precision": plan.request.precision,
        "extrapolate": plan.request.extrapolate,
        "unchecked": plan.unchecked_layers,
        "details": _build_details(plan),
    }


def build_provenance_tags(plan: Plan) -> dict[str, str]:
    """Return the text tags from which the result of `plan` can be reproduced."""
    stack = next(iter(plan.stacks), None)
    backgrounds = (scorer.species_set.background for scorer in plan.scorer.split_by_species_set())
    tags = {
        "model": plan.model.name,
        "model_fingerprint": plan.model.fingerprint,
        "model_description": plan.model.card.description,
        "stack": stack.name if stack else None,
        "stack_fingerprint": stack.fingerprint if stack else None,
        "background": "; ".join(dict.fromkeys(filter(None, backgrounds))),
        "warnings": " ".join(plan.warnings),
        "unchecked": ",".join(plan.unchecked_layers),
        "variables": ",".join(plan.selection.names),
        "groups": plan.selection.describe_groups(),
        "product": plan.product_name,
        "precision": plan.request.precision,
        "extrapolate": json.dumps(plan.request.extrapolate),
        "version": VERSION,
    }
    return {key: value for key, value in tags.items() if value} | {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in _build_details(plan).items()
    }


def _build_details(plan: Plan) -> dict[str, Any]:
    names = plan.selection.names
    scenarios = {
        stack.name: {
            "fingerprint": stack.fingerprint,
            "as_anomaly": stack.scenario.is_anomaly,
            "replaced": [name for name in names if name in stack.replaced_layers],
            "inherited": [n for n in names if n in stack.layers and n not in stack.replaced_layers],
        }
        for stack in plan.stacks
        if stack.scenario
    }
    details = {
        # Every option is recorded, unless the product reports the value that took effect itself.
        **plan.product.options.model_dump(mode="json"),
        **plan.product.metadata,
        "legend": dict(plan.bands.legend),
        "scenarios": scenarios,
    }
    return {key: value for key, value in details.items() if value not in (None, {})}
