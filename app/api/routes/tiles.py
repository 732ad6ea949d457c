"""Web tiles, and the TileJSON and WMTS capabilities that describe them."""

from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import jinja2
import numpy as np
from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from masksdm.app.api.cost import check_cost
from masksdm.app.api.dependencies import Context, ServerContext
from masksdm.app.api.schemas.tiles import (
    WMTS_PARAMETERS,
    CellCentre,
    CellQuery,
    StackQuery,
    TileJSON,
    TileLegend,
    TileQuery,
    WmtsQuery,
)
from masksdm.app.config import VERSION
from masksdm.app.prediction.maps import MapPlan, plan_map
from masksdm.app.prediction.metadata import build_result_metadata
from masksdm.app.prediction.web_tiles import TileLayer, estimate_tile_cost, render_land_png
from masksdm.common import MaskSDMError
from masksdm.rasters.rendering.colours import COLOUR_COUNT
from masksdm.rasters.rendering.web_tiles import TILE_MATRIX_SET, WebTile, compute_max_zoom
from masksdm.rasters.stack import Stack

router = APIRouter(tags=["tiles"])

# The decorator arguments of a route that returns a PNG.
PNG_ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/png": {}}}},
}
# The colours of a continuous band's legend, as indices in its colour map.
LEGEND_COLOUR_INDICES = [round(index) for index in np.linspace(0, COLOUR_COUNT - 1, 9)]
WMTS_TEMPLATE = jinja2.Template(
    Path(__file__).with_name("wmts.xml").read_text(encoding="utf-8"), autoescape=True
)


@router.get("/v1/tiles/{z}/{x}/{y}.png", **PNG_ROUTE)
async def get_tile(
    z: int, x: int, y: int, request: Request, context: Context, query: Annotated[TileQuery, Query()]
) -> Response:
    """Return a Web Mercator tile, whose pixels show the prediction for the cell at their centre."""
    tile, registry = WebTile(z, x, y), context.registry
    # The ETag covers everything that the query could name, so a 304 needs no planning or fitting.
    resources = (
        [
            (key, model.fingerprint, model.held_out is None)
            for key, model in registry.models.items()
        ],
        [(key, stack.fingerprint) for key, stack in registry.stacks.items()],
    )
    headers = _build_cache_headers(resources, query, tile)
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    # Planning may fit a calibration, which must not occupy one of the few rendering threads.
    layer = await to_thread.run_sync(_plan_layer, query, context, tile)
    image = await context.tile_coalescer.compute_once(
        headers["ETag"], partial(layer.render_png, tile), request
    )
    return Response(image, 200, headers, "image/png")


@router.get("/v1/land/{z}/{x}/{y}.png", **PNG_ROUTE)
async def get_land(
    z: int,
    x: int,
    y: int,
    request: Request,
    context: Context,
    query: Annotated[StackQuery, Query()],
) -> Response:
    """Return a tile of the stack's land mask, to draw under the other tiles."""
    tile, stack = WebTile(z, x, y), _get_stack(query, context)
    headers = _build_cache_headers(stack.fingerprint, tile)
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    image = await context.tile_coalescer.compute_once(
        headers["ETag"], lambda _: render_land_png(stack, tile), request
    )
    return Response(image, 200, headers, "image/png")


@router.get("/v1/cell")
def get_cell(context: Context, query: Annotated[CellQuery, Query()]) -> CellCentre:
    """Return the centre of the cell at a point. There, a point's scores equal those of a map."""
    grid = _get_stack(query, context).grid
    rows, columns = grid.locate_cells(np.array([query.lon]), np.array([query.lat]))
    [lon], [lat] = grid.get_cell_centres(rows, columns)
    return CellCentre(centre=(lon, lat) if rows[0] >= 0 and np.isfinite(lon + lat) else None)


@router.get("/v1/tilejson.json")
def get_tilejson(
    request: Request, context: Context, query: Annotated[TileQuery, Query()]
) -> TileJSON:
    """Return the URL template, extent and legend of the tiles with these options."""
    layer = _plan_layer(query, context)
    plan, stack, quantity = layer.map_plan.plan, layer.map_plan.stack, layer.colour_map.quantity
    return TileJSON(
        name=layer.name,
        tiles=[_build_url_template(request, "{z}/{x}/{y}")],
        maxzoom=compute_max_zoom(stack.grid),
        bounds=_compute_bounds(stack),
        masksdm=TileLegend(
            **build_result_metadata(plan),
            species=next(iter(plan.bands.species), None),
            band=quantity.name,
            bands=[band.name for band in plan.bands.quantities],
            meaning=quantity.description,
            units=quantity.units,
            span=None if quantity.legend else quantity.value_range,
            colours=[
                layer.colour_map.get_hex_colour(index)
                for index in quantity.legend or LEGEND_COLOUR_INDICES
            ],
            classes=dict(quantity.legend),
        ),
    )


@router.get(
    "/v1/wmts.xml", response_class=Response, responses={200: {"content": {"application/xml": {}}}}
)
def get_wmts(request: Request, context: Context, query: Annotated[WmtsQuery, Query()]) -> Response:
    """Return WMTS 1.0 capabilities, with the tiles of these options as one layer."""
    layer = _plan_layer(query, context)
    plan, stack = layer.map_plan.plan, layer.map_plan.stack
    document = WMTS_TEMPLATE.render(
        title=f"{layer.name} ({plan.product_name})",
        abstract=" ".join([f"From {', '.join(plan.selection.names)}.", *plan.warnings]),
        bounds=_compute_bounds(stack),
        url_template=_build_url_template(request, "{TileMatrix}/{TileCol}/{TileRow}"),
        matrices=TILE_MATRIX_SET.tileMatrices[: compute_max_zoom(stack.grid) + 1],
    )
    return Response(document, media_type="application/xml")


def _plan_layer(query: TileQuery, context: ServerContext, tile: WebTile | None = None) -> TileLayer:
    """Plan a layer. Its species, band and cost are checked before any fit.

    The cost is that of `tile`, and at least that of the cheapest tile, which shows one cell.
    """

    def check_limits(map_plan: MapPlan) -> None:
        TileLayer.from_map_plan(map_plan, query.band, query.span)
        plan = map_plan.plan
        check_cost(context.limits, plan.model, plan.estimate_cost(1), "Select fewer variables.")
        if tile is not None:
            check_cost(context.limits, plan.model, estimate_tile_cost(map_plan, tile), "Zoom in.")

    map_plan = plan_map(query, context.registry, check_limits)
    return TileLayer.from_map_plan(map_plan, query.band, query.span)


def _get_stack(query: StackQuery, context: ServerContext) -> Stack:
    if (stack := context.registry.get_optional_stack(query.stack)) is None:
        raise MaskSDMError("A map needs a stack, and this server has none. Start it with --stack.")
    return stack


def _build_cache_headers(*inputs: object) -> dict[str, str]:
    """Return the headers of an image that the `repr` of `inputs` determines."""
    digest = sha256(repr((VERSION, inputs)).encode()).hexdigest()
    # A model's name may refer to other weights after a restart, so caches must always revalidate.
    return {"ETag": f'"{digest[:32]}"', "Cache-Control": "no-cache"}


def _build_url_template(request: Request, tile_placeholders: str) -> str:
    parameters = [
        (key, value)
        for key, value in request.query_params.multi_items()
        if key.lower() not in WMTS_PARAMETERS
    ]
    return f"{request.base_url}v1/tiles/{tile_placeholders}.png?{urlencode(parameters)}"


def _compute_bounds(stack: Stack) -> list[float]:
    """Neither TileJSON nor WMTS allows bounds that cross the antimeridian."""
    west, south, east, north = stack.grid.bbox.edges
    west, east = (west, east) if west < east else (-180, 180)
    limit = TILE_MATRIX_SET.bbox
    return [west, max(south, limit.bottom), east, min(north, limit.top)]
