"""GET /health, and the listings of models, stacks, variables, species and products."""

import inspect
from typing import Annotated, Any

from fastapi import APIRouter, Query

from masksdm.app.api.dependencies import Context
from masksdm.app.api.schemas import listings as schemas
from masksdm.app.config import VERSION
from masksdm.app.inference.compatibility import explain_unavailability
from masksdm.app.products.registry import PRODUCTS
from masksdm.common import group_variables, normalize_species_name
from masksdm.rasters.catalogue import CATALOGUE

router = APIRouter(tags=["listings"])


# The route's name determines its public operationId.
@router.get("/health", name="health")
async def get_health(context: Context) -> schemas.HealthStatus:
    """Report readiness. Loading ends before the port opens, so any response means it is ready."""
    model = context.registry.get_model()
    return schemas.HealthStatus(
        status="ok",
        version=VERSION,
        device=model.engine.backend.device.type,
        encoder=context.encoder_descriptions[model.name],
    )


@router.get("/v1/models")
def list_models(context: Context) -> schemas.ModelList:
    """List the loaded models. The first is the default."""
    return schemas.ModelList(
        models=[
            schemas.ModelInfo(
                name=model.name,
                fingerprint=model.fingerprint,
                description=model.card.description,
                encoder=model.engine.architecture.encoder,
                members=model.engine.member_count,
                background=model.card.background,
                species_count=len(model.card.species),
                groups=group_variables(model.card.variables),
                training=model.card.training,
            )
            for model in context.registry.models.values()
        ]
    )


@router.get("/v1/stacks")
def list_stacks(context: Context) -> schemas.StackList:
    """List the loaded stacks. The first is the default."""
    return schemas.StackList(
        stacks=[
            schemas.StackInfo(
                name=stack.name,
                fingerprint=stack.fingerprint,
                description=stack.description,
                crs=stack.grid.crs.to_string(),
                bbox=stack.grid.bbox.edges,
                resolution=stack.grid.resolution,
                width=stack.grid.width,
                height=stack.grid.height,
                layers=list(stack.layers.values()),
                scenario=stack.scenario,
            )
            for stack in context.registry.stacks.values()
        ]
    )


@router.get("/v1/variables")
def list_variables(
    context: Context, query: Annotated[schemas.VariablesQuery, Query()]
) -> schemas.VariableList:
    """List a model's variables, and whether the stack supplies each."""
    model = context.registry.get_model(query.model)
    stack = context.registry.get_optional_stack(query.stack)
    reasons = [explain_unavailability(variable, model, stack) for variable in model.card.variables]
    return schemas.VariableList(
        variables=[
            schemas.VariableInfo(
                name=variable.name,
                group=variable.group,
                units=variable.units,
                depth=variable.depth,
                title=CATALOGUE[variable.name].title if variable.name in CATALOGUE else None,
                size=variable.size,
                classes=variable.classes,
                training_range=(variable.percentiles[0], variable.percentiles[-1]),
                available=reason is None,
                reason=reason,
            )
            for variable, reason in zip(model.card.variables, reasons, strict=True)
        ]
    )


@router.get("/v1/species")
def list_species(
    context: Context, query: Annotated[schemas.SpeciesQuery, Query()]
) -> schemas.SpeciesPage:
    """List one page of a model's species."""
    model, substring = context.registry.get_model(query.model), normalize_species_name(query.q)
    matches = [
        model.card.species[index]
        for name, index in model.species_indices.items()
        if substring in name
    ]
    return schemas.SpeciesPage(
        total=len(matches),
        limit=query.limit,
        offset=query.offset,
        species=matches[query.offset : query.offset + query.limit],
    )


@router.get("/v1/products")
def list_products() -> schemas.ProductList:
    """List the products, with the options that each takes."""
    return schemas.ProductList(
        products=[
            schemas.ProductInfo(
                name=name,
                description=(inspect.getdoc(product) or "").partition("\n")[0],
                options=_describe_options(product.Options.model_json_schema()),
            )
            for name, product in PRODUCTS.items()
        ]
    )


def _describe_options(options_schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each option's JSON schema, with `anyOf: [X, null]` replaced by the keys of X."""
    options: dict[str, dict[str, Any]] = options_schema["properties"]
    for option in options.values():
        if option.get("anyOf", [])[1:] == [{"type": "null"}]:
            option |= option.pop("anyOf")[0]
    return options
