"""Resolution of an analysis request to a scorer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from masksdm.app.evaluation.requests import AnalysisRequest
from masksdm.app.inference.added_species import iterate_unfitted_variable_warnings
from masksdm.app.inference.cache import CacheBudget
from masksdm.app.inference.resolution import resolve_variables
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scenarios import iterate_scenario_warnings
from masksdm.app.inference.scorer import Scorer, find_species_indices
from masksdm.app.inference.variable_selection import select_variables
from masksdm.app.prediction.metadata import build_selection_metadata
from masksdm.common import MaskSDMError

# Receives the scorer and the estimated cost in rows x tokens, before anything is fitted or scored.
# It may raise to reject the request.
LimitCheck = Callable[[Scorer, int], object]


class AnalysisContext(NamedTuple):
    """The scorer of an analysis, and the fields of `SelectionMetadata` for its result."""

    scorer: Scorer
    metadata: dict[str, Any]


def create_analysis_context(
    request: AnalysisRequest, registry: ResourceRegistry
) -> AnalysisContext:
    """Resolve `request` to the variables that a map with the same options would use.

    If there can be no such map, because there is no stack or it lacks a requested variable, the
    selection is from all the model's variables, which the held-out plots supply.
    """
    model, stack = registry.get_model(request.model), registry.get_optional_stack(request.stack)
    selection, warnings = None, list[str]()
    if stack:
        try:
            selection, _, warnings, _ = resolve_variables(
                model, stack, request.variables, request.exclude
            )
            warnings += iterate_scenario_warnings(selection, stack)
        except MaskSDMError as error:
            warnings = [f"These variables can't be mapped on '{stack.name}'. {error}"]
    selection = selection or select_variables(
        model.card.variables, model.variables, request.variables, request.exclude
    )
    species_indices = find_species_indices(model, request.species)
    scorer = Scorer(model, species_indices, selection.names, cache=CacheBudget(registry.cache))
    warnings += iterate_unfitted_variable_warnings(scorer)
    return AnalysisContext(scorer, build_selection_metadata(model.name, selection, warnings))
