"""Rules for predicting on scenario stacks, and for comparing them with a baseline."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from masksdm.app.inference.variable_selection import VariableSelection
from masksdm.common import LOCATION, SATCLIP, MaskSDMError, format_name_list, group_variables

if TYPE_CHECKING:
    from masksdm.rasters.stack import Stack

# A scenario leaves these unchanged, and a model can learn a species' present location from them.
STATIC_LOCATION_VARIABLES = (*LOCATION, SATCLIP, "elevation")


def check_comparable(scenarios: Sequence["Stack"], baseline: "Stack | None") -> list["Stack"]:
    """Return the scenarios followed by the baseline, after checking that they share one base."""
    for stack in [*scenarios] if scenarios else (None,):
        if stack is None or stack.scenario is None:
            cause = f", and '{stack.name}' is not a scenario" if stack else ""
            raise MaskSDMError(
                f"Change needs a scenario as its stack{cause}. "
                "Make one with `masksdm align --base`, and give its base as the baseline."
            )
        if baseline is None:
            raise MaskSDMError(f"Change needs a baseline, such as '{stack.scenario.base}'.")
        if stack.base_fingerprint != baseline.base_fingerprint:
            raise MaskSDMError(
                f"'{stack.name}' was not made from '{baseline.name}' in its current state, so "
                f"other differences would appear as change. Its base was '{stack.scenario.base}'. "
                "Give that as the baseline, or align the scenario again."
            )
        if [other.name for other in (*scenarios, baseline)].count(stack.name) > 1:
            raise MaskSDMError(f"Two of the stacks are called '{stack.name}'. Give each one once.")
    return [*scenarios, *filter(None, [baseline])]


def find_static_location_variables(names: Collection[str], stacks: Sequence["Stack"]) -> list[str]:
    """Return those of `names` that are `STATIC_LOCATION_VARIABLES` and that no stack replaces."""
    replaced_names = {name for stack in stacks for name in stack.replaced_layers}
    return [n for n in names if n in STATIC_LOCATION_VARIABLES and n not in replaced_names]


def check_change_is_visible(
    selection: VariableSelection, scenario: "Stack", request_variable_names: Collection[str]
) -> None:
    """Raise unless the layers that `scenario` replaces reach the model."""
    changed_names = [name for name in scenario.replaced_layers if name in selection.names]
    if not changed_names:
        raise MaskSDMError(
            f"The scenario '{scenario.name}' replaces none of the selected variables, so nothing "
            f"could change. Select some of: {format_name_list(scenario.replaced_layers)}."
        )
    if overridden_names := [name for name in changed_names if name in request_variable_names]:
        raise MaskSDMError(
            f"The points supply values of {format_name_list(overridden_names)}, which would hide "
            "the scenario's change. Leave those values out."
        )


def iterate_scenario_warnings(selection: VariableSelection, stack: "Stack") -> Iterator[str]:
    """Yield a warning for each part of `selection` that makes a scenario understate its change."""
    if not stack.scenario:
        return
    if static_names := find_static_location_variables(selection.names, [stack]):
        yield (
            f"In a scenario, exclude {format_name_list(static_names)}: they tie a species to its "
            "present location."
        )
    climate_names = group_variables(selection.variables).get("worldclim", [])
    inherited_names = [name for name in climate_names if name not in stack.replaced_layers]
    if inherited_names and inherited_names != climate_names:
        yield (
            f"'{stack.name}' replaces only part of the climate, and "
            f"{format_name_list(inherited_names)} keep their present values. Exclude them, unless "
            "that is intended."
        )
