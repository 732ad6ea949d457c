"""The description of an input variable, shared by models and stacks."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

LOCATION = ("longitude", "latitude")
SATCLIP = "satclip"
ALL_VARIABLES = "all"
RESERVED_NAMES = (*LOCATION, "location", ALL_VARIABLES, "")

# No measurement has a larger magnitude, but fill values such as -3.4e38 do.
MAX_VALUE = 1e19
# Values that files often use for missing data without declaring them as nodata.
COMMON_FILL_VALUES = (-999, -9999, -99999, -32767, -32768, -(2**31))


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One input variable.

    Attributes:
        name: The normalised name.
        group: The name under which a request can select it together with related variables.
        units: The units, or None if they are unstated.
        depth: The soil depth, such as "0-5 cm", if it has one.
        size: The number of feature columns, which is above 1 for a vector.
        categorical: Whether the values are class codes.
        classes: The class codes that a model saw in training.
    """

    name: str
    group: str
    units: str | None = None
    depth: str | None = None
    size: int = 1
    categorical: bool = False
    classes: Sequence[float] | None = None

    @property
    def units_label(self) -> str:
        """The units and depth, as text for a table or message."""
        units = "classes" if self.categorical else self.units or "unstated"
        return f"{units} at {self.depth}" if self.depth else units


# The attribute of `Variable` that each stored key holds, in the manifests of stacks and models.
VARIABLE_KEYS = {
    "name": "name",
    "group": "group",
    "units": "units",
    "depth": "depth",
    "size": "size",
    "categorical": "categorical",
    "classes": "classes",
}


def group_variables(variables: Iterable[Variable]) -> dict[str, list[str]]:
    """Return the variable names of each group, in order of first appearance."""
    groups: dict[str, list[str]] = {}
    for variable in variables:
        groups.setdefault(variable.group, []).append(variable.name)
    return groups


def is_ambiguous(name: str, variables: Iterable[Variable]) -> bool:
    """Return whether `name` is reserved, or is also a group that contains other variables."""
    return name in RESERVED_NAMES or group_variables(variables).get(name, [name]) != [name]


def get_column_ranges(variables: Collection[Variable]) -> dict[str, range]:
    """Return the columns of each variable in a feature matrix that holds `variables` in order."""
    stops = accumulate(variable.size for variable in variables)
    return {
        variable.name: range(stop - variable.size, stop)
        for variable, stop in zip(variables, stops, strict=True)
    }


def get_column_indices(variables: Sequence[Variable], names: Iterable[str]) -> list[int]:
    """Return the sorted columns of `names` in a feature matrix that holds `variables` in order."""
    columns = get_column_ranges(variables)
    return sorted(column for name in names for column in columns[name])
