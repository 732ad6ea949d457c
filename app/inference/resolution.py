"""Resolution of a request's variables against a model, a stack and the values in the request."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from masksdm.app.inference.compatibility import check_compatibility, describe_mismatch
from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.variable_selection import VariableSelection, select_variables
from masksdm.common import LOCATION, SATCLIP, MaskSDMError, format_name_list
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack


@dataclass(frozen=True)
class RequestInputs:
    """The inputs that come with a request's points. A map has the defaults.

    Attributes:
        variable_names: The variables that at least one point supplies.
        complete_variable_names: Those that every point supplies, so that no layer is read.
        has_coordinates: Whether any point has a longitude and a latitude.
    """

    variable_names: Collection[str] = ()
    complete_variable_names: Collection[str] = ()
    has_coordinates: bool = True


NO_REQUEST_INPUTS = RequestInputs()


def resolve_variables(
    model: Model,
    stack: Stack | None,
    included_names: Sequence[str] | None,
    excluded_names: Sequence[str],
    inputs: RequestInputs = NO_REQUEST_INPUTS,
) -> tuple[VariableSelection, FeatureSource, list[str], list[str]]:
    """Select the variables that were requested and that `stack` or `inputs` can supply.

    Returns:
        The selection, the source of its values, the warnings for the user, and the selected layers
        that cover too few held-out plots to be compared with the model.

    Raises:
        MaskSDMError: If `select_variables` does, if a selected layer has other units than the model
            was trained on, or if the default selection would hold none of the stack's layers.
    """
    report = check_compatibility(model, stack)
    reasons = report.rejection_reasons
    is_satclip_forced = SATCLIP in (included_names or ()) and SATCLIP not in inputs.variable_names
    satclip = model.satclip if is_satclip_forced or SATCLIP not in reasons else None
    source = FeatureSource(stack, satclip, reasons)
    measured_names = {*inputs.variable_names, *source.layers}
    computed_names = source.coordinate_variables if stack or inputs.has_coordinates else set()
    selection = select_variables(
        model.card.variables,
        measured_names | computed_names,
        included_names,
        excluded_names,
        reasons,
    )
    warnings = [
        reason
        for name, reason in reasons.items()
        if name in selection.requested_names and name not in inputs.complete_variable_names
    ]

    environmental_names = [name for name in model.variables if name not in (*LOCATION, SATCLIP)]
    if selection.is_default and environmental_names:
        if stack and measured_names.isdisjoint(environmental_names):
            # Misnamed layers would otherwise give a plausible map from coordinates alone.
            cause = next(iter(warnings), None) or (
                f"It has {format_name_list(stack.layers, limit=5)}, and the model "
                f"{format_name_list(environmental_names, limit=5)}. "
                "Name its layers as the model does."
            )
            raise MaskSDMError(
                f"The stack '{stack.name}' has none of the variables of the model '{model.name}'. "
                f"{cause} To use coordinates alone, request the variables 'location'."
            )
        if not stack and {*selection.names}.isdisjoint(environmental_names):
            warnings.append(
                "There is no stack and there are no values, so the scores come from location alone."
            )

    read_names = [
        name
        for name in selection.names
        if name in source.layers and name not in inputs.complete_variable_names
    ]
    for name in read_names:
        if stack and (mismatch := describe_mismatch(model.variables[name], stack.layers[name])):
            raise MaskSDMError(
                f"The model '{model.name}' and the stack '{stack.name}' disagree: {mismatch}. "
                f"Align a layer that matches the model's, or exclude {name}."
            )
    return selection, source, warnings, [n for n in report.unchecked_layers if n in read_names]
