"""The OpenAPI document, with examples that work on the loaded models and stacks."""

import json
import re
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from masksdm.app.api.middleware.bodies import JSON
from masksdm.app.api.schemas.maps import MapRequest
from masksdm.app.api.schemas.point_inputs import CSV, GEOJSON, FeatureCollection, JsonPointsRequest
from masksdm.app.api.schemas.problems import Problem
from masksdm.app.inference.compatibility import explain_unavailability
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.prediction.request import AreaRequest
from masksdm.common import LOCATION

# Generated clients depend on the schema names, so each class that is not named as its schema is
# listed here.
PUBLIC_SCHEMA_NAMES = {
    "AreaSummary": "Summary",
    "AucContributions": "Shares",
    "CellCentre": "Cell",
    "ChangeAreas": "Areas",
    "CurvesResult": "Curves",
    "GroupUsage": "GroupShare",
    "HealthStatus": "Health",
    "ImportanceResult": "Importance",
    "JobResponse": "JobAnswer",
    "JsonPointsRequest": "PointsRequest",
    "ModelList": "Models",
    "PointInput": "Place",
    "PointOutput": "PointResult",
    "PointsResponse": "PointsAnswer",
    "ProductList": "Products",
    "ResponseCurve": "Curve",
    "SkillResult": "Skill",
    "SpeciesChange": "ChangeOfSpecies",
    "SpeciesImportance": "ImportanceOfSpecies",
    "SpeciesRange": "RangeOfSpecies",
    "SpeciesSkill": "SkillOfSpecies",
    "StackList": "Stacks",
    "SuitableArea": "Suitable",
    "TileLegend": "Key",
    "VariableList": "Variables",
}
SCHEMA_PREFIX = "#/components/schemas/"
# The example map extends this many cells from the example point.
EXAMPLE_RADIUS_CELLS = 20


def build_openapi_document(app: FastAPI, registry: ResourceRegistry) -> dict[str, Any]:
    """Return FastAPI's document with the request bodies, examples and public schema names."""
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    # The routes parse these bodies themselves, so FastAPI does not know their schemas.
    _, definitions = models_json_schema(
        [
            (model, "validation")
            for model in (JsonPointsRequest, FeatureCollection, MapRequest, AreaRequest, Problem)
        ],
        ref_template=SCHEMA_PREFIX + "{model}",
    )
    document["components"]["schemas"] |= definitions["$defs"]

    options, (lon, lat), bbox = _create_examples(registry)
    points = {**options, "points": [{"id": "a", "lon": lon, "lat": lat}]}
    features = {
        "type": "FeatureCollection",
        "features": [
            {
                "type": "Feature",
                "id": "a",
                "geometry": {"type": "Point", "coordinates": [lon, lat]},
                "properties": {},
            }
        ],
    }
    area = {**options, "bbox": bbox}
    bodies = {
        "/v1/points": {
            JSON: _describe_body(JsonPointsRequest, points),
            CSV: {"schema": {"type": "string"}, "example": f"id,lon,lat\na,{lon},{lat}\n"},
            GEOJSON: _describe_body(FeatureCollection, features),
        },
        "/v1/map": {JSON: _describe_body(MapRequest, area)},
        "/v1/jobs": {JSON: _describe_body(MapRequest, area)},
        "/v1/summary": {JSON: _describe_body(AreaRequest, area)},
    }
    for path, content in bodies.items():
        document["paths"][path]["post"]["requestBody"] = {"required": True, "content": content}
    query = {**options, "bbox": ",".join(map(str, bbox))}
    for operations in document["paths"].values():
        for parameter in operations.get("get", {}).get("parameters", []):
            if parameter["name"] in query:
                parameter["example"] = query[parameter["name"]]
    return _rename_schemas(document)


def _create_examples(
    registry: ResourceRegistry,
) -> tuple[dict[str, Any], tuple[float, float], list[float]]:
    """Return valid request options, a point on land, and a bbox around that point."""
    model, stack = registry.get_model(), registry.get_optional_stack()
    available_names = [
        variable.name
        for variable in model.card.variables
        if not explain_unavailability(variable, model, stack)
    ]
    options = {
        "species": [model.card.species[0].name],
        "variables": available_names[:3] or LOCATION,
    }
    if stack is None:
        return options, (0, 0), [-1, -1, 1, 1]
    lon, lat = (round(degrees, 6) for degrees in stack.find_land_point())
    radius = min(EXAMPLE_RADIUS_CELLS * stack.grid.cell_degrees, 10)
    edges = (
        max(lon - radius, -180),
        max(lat - radius, -90),
        min(lon + radius, 180),
        min(lat + radius, 90),
    )
    return options, (lon, lat), [round(edge, 6) for edge in edges]


def _describe_body(model: type, example: object) -> dict[str, Any]:
    return {"schema": {"$ref": SCHEMA_PREFIX + model.__name__}, "example": example}


def _rename_schemas(document: dict[str, Any]) -> dict[str, Any]:
    schemas = document["components"]["schemas"]
    for class_name, public_name in PUBLIC_SCHEMA_NAMES.items():
        schemas[public_name] = schemas.pop(class_name) | {"title": public_name}
    text = re.sub(
        rf"(?<={SCHEMA_PREFIX})\w+",
        lambda match: PUBLIC_SCHEMA_NAMES.get(match[0], match[0]),
        json.dumps(document),
    )
    return dict(json.loads(text))
