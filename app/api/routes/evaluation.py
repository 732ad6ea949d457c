"""GET /v1/skill, /v1/importance and /v1/curves."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from masksdm.app.api.cost import check_cost
from masksdm.app.api.dependencies import Context, DisconnectCheck
from masksdm.app.config import Limits
from masksdm.app.evaluation.curves import CurvesResult, compute_curves
from masksdm.app.evaluation.importance import ImportanceResult, compute_importance
from masksdm.app.evaluation.requests import CurvesRequest, ImportanceRequest, SkillRequest
from masksdm.app.evaluation.skill import SkillResult, compute_skill
from masksdm.app.inference.scorer import Scorer
from masksdm.app.reports.plots import draw_curves, draw_importance, render_png

router = APIRouter(tags=["insights"])

PNG_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"image/png": {}}}}


class ImportanceQuery(ImportanceRequest):
    """An `ImportanceRequest` with the response format."""

    format: Literal["json", "png"] = "json"


class CurvesQuery(CurvesRequest):
    """A `CurvesRequest` with the response format."""

    format: Literal["json", "png"] = "json"


@router.get("/v1/skill")
def get_skill(context: Context, query: Annotated[SkillRequest, Query()]) -> SkillResult:
    """Return the AUC, TSS, omission and Boyce index of some variables, on held-out plots."""
    remedy = "Select fewer variables, or use `masksdm skill`."
    return compute_skill(query, context.registry, partial(_check_limits, context.limits, remedy))


@router.get("/v1/importance", response_model=ImportanceResult, responses=PNG_RESPONSE)
def get_importance(
    context: Context, on_progress: DisconnectCheck, query: Annotated[ImportanceQuery, Query()]
) -> ImportanceResult | Response:
    """Return each group's or variable's Shapley value of AUC, on held-out plots."""
    remedy = "Select fewer variables, sample fewer permutations, or use `masksdm importance`."
    result = compute_importance(
        query, context.registry, partial(_check_limits, context.limits, remedy), on_progress
    )
    if query.format == "png":
        return Response(render_png(draw_importance(result)), media_type="image/png")
    return result


@router.get("/v1/curves", response_model=CurvesResult, responses=PNG_RESPONSE)
def get_curves(context: Context, query: Annotated[CurvesQuery, Query()]) -> CurvesResult | Response:
    """Return suitability along each variable, both alone and as partial dependence."""
    remedy = "Name fewer variables in `along`, or use `masksdm curves`."
    result = compute_curves(query, context.registry, partial(_check_limits, context.limits, remedy))
    if query.format == "png":
        return Response(render_png(draw_curves(result)), media_type="image/png")
    return result


def _check_limits(limits: Limits, cost_remedy: str, scorer: Scorer, estimated_cost: int) -> None:
    limits.check(
        "max_species",
        len(scorer.species_indices),
        "Name fewer species, or use the `masksdm` command.",
    )
    check_cost(limits, scorer.model, estimated_cost, cost_remedy)
