"""Resolution of the variable and group names in a request."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from masksdm.common import (
    ALL_VARIABLES,
    MaskSDMError,
    Variable,
    format_name_list,
    group_variables,
    suggest_names,
)


@dataclass(frozen=True)
class VariableSelection:
    """The variables that a request uses. Every other variable is masked.

    Attributes:
        variables: The selected variables, in the model's order.
        known_variables: All the model's variables.
        requested_names: The variables that would be selected if all could be supplied.
        is_default: Whether the request named no variables, apart from exclusions.
    """

    variables: list[Variable]
    known_variables: Sequence[Variable]
    requested_names: Collection[str]
    is_default: bool

    @property
    def names(self) -> list[str]:
        """The names of the selected variables."""
        return [variable.name for variable in self.variables]

    @property
    def group_counts(self) -> dict[str, dict[str, int]]:
        """For each of the model's groups, the numbers of its `used` and its `known` variables."""
        return {
            group: {"used": len({*names} & {*self.names}), "known": len(names)}
            for group, names in group_variables(self.known_variables).items()
        }

    def describe_groups(self) -> str:
        """Return `group_counts` as text, such as `worldclim 19/19, location 0/2`."""
        return ", ".join(
            f"{group} {counts['used']}/{counts['known']}"
            for group, counts in self.group_counts.items()
        )


def _get_members(known_variables: Sequence[Variable]) -> dict[str, list[str]]:
    return group_variables(known_variables) | {v.name: [v.name] for v in known_variables}


def get_available_members(
    known_variables: Sequence[Variable], supplied_names: Collection[str]
) -> dict[str, list[str]]:
    """Return the supplied variables that each selectable variable or group name stands for.

    A group is selectable if at least half of its members are supplied.
    """
    members = _get_members(known_variables)
    supplied = {key: [n for n in names if n in supplied_names] for key, names in members.items()}
    return {key: names for key, names in supplied.items() if 2 * len(names) >= len(members[key])}


def select_variables(
    known_variables: Sequence[Variable],
    supplied_names: Collection[str],
    included_names: Sequence[str] | None,
    excluded_names: Sequence[str],
    rejection_reasons: Mapping[str, str] | None = None,
) -> VariableSelection:
    """Resolve normalised variable and group names to a selection.

    Args:
        known_variables: All the model's variables.
        supplied_names: The variables for which the stack or the request has values.
        included_names: The variables and groups to use, or None for all that are supplied.
        excluded_names: The variables and groups to leave out.
        rejection_reasons: Why some variables are not supplied, for error messages.

    Raises:
        MaskSDMError: If a name is unknown or can't be supplied, or the selection is empty.
    """
    members = _get_members(known_variables)
    available = get_available_members(known_variables, supplied_names)
    remedy = f"You can name: {format_name_list(available)}."

    def get_known_members(name: str) -> list[str]:
        if name not in members:
            raise MaskSDMError(
                f"The model has no variable or group '{name}'. "
                f"The nearest are: {suggest_names(name, members)}. {remedy}"
            )
        return members[name]

    requested: set[str] = set()
    for name in [ALL_VARIABLES] if included_names is None else included_names:
        requested.update(*members.values() if name == ALL_VARIABLES else [get_known_members(name)])
        if name not in (ALL_VARIABLES, *available):
            count = sum(member in supplied_names for member in members[name])
            quantity = f"{f'Only {count}' if count else 'None'} of the {len(members[name])}"
            is_group = name in group_variables(known_variables)
            cause = f"{quantity} variables in '{name}' can be" if is_group else f"'{name}' can't be"
            reasons = [f"{r} " for n, r in (rejection_reasons or {}).items() if n in members[name]]
            raise MaskSDMError(
                f"{cause} supplied by the stack or the request. {''.join(reasons[:3])}{remedy}"
            )
    requested.difference_update(*map(get_known_members, excluded_names))

    selected = [v for v in known_variables if v.name in requested and v.name in supplied_names]
    if not selected:
        remedy = remedy if available else f"Supply some of these: {format_name_list(members)}."
        raise MaskSDMError(f"The subset of variables is empty. {remedy}")
    return VariableSelection(selected, known_variables, requested, included_names is None)
