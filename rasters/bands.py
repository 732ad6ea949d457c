"""The description of a map's bands, independent of the file format.

This module does not import rasterio, so that the command line's help loads quickly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from masksdm.common import MaskSDMError

BYTE_NODATA = 255


@dataclass(frozen=True)
class Quantity:
    """The meaning of the values in a band.

    Attributes:
        name: The name in band descriptions and table columns.
        description: A phrase for legends and NetCDF's `long_name`.
        units: The units in CF notation.
        value_range: The default range of the colour ramp. A range that is symmetric about 0 gets
            a diverging ramp.
        legend: The label of each code, if the values are class codes.
        is_named_in_tables: Whether tables show labels, because a bare code would be meaningless
            or misleading.
        colours: The RGB colour of each code, if the codes have fixed colours.
    """

    name: str
    description: str
    units: str = "1"
    value_range: tuple[float, float] = (0, 1)
    legend: Mapping[int, str] = field(default_factory=dict)
    is_named_in_tables: bool = False
    colours: Mapping[int, tuple[int, int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Bands:
    """The bands of a map: the first quantity for every species, then the second, and so on.

    Attributes:
        quantities: The quantities, with unique names.
        species: The species names. If it is empty, each quantity has one band.
        is_bytes: Whether the values are stored as uint8 rather than float32.
        is_first_plain: Whether the first quantity's bands are named by the species alone.
    """

    quantities: Sequence[Quantity]
    species: Sequence[str] = ()
    is_bytes: bool = False
    is_first_plain: bool = True

    def __post_init__(self) -> None:
        names = [quantity.name for quantity in self.quantities]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise MaskSDMError(f"Two bands would be called '{duplicates[0]}'. Rename that stack.")

    def __len__(self) -> int:
        return len(self.quantities) * max(1, len(self.species))

    @cached_property
    def names(self) -> list[str]:
        """The name of each band."""
        if not self.species:
            return [quantity.name for quantity in self.quantities]
        return [
            species if self.is_first_plain and not index else f"{species}: {quantity.name}"
            for index, quantity in enumerate(self.quantities)
            for species in self.species
        ]

    def get_quantity(self, band_index: int) -> Quantity:
        """Return the quantity of the band with the zero-based `band_index`."""
        return self.quantities[band_index // max(1, len(self.species))]

    @cached_property
    def labelled_band_indices(self) -> list[int]:
        """The indices of the bands whose codes appear as labels in tables."""
        return [index for index in range(len(self)) if self.get_quantity(index).is_named_in_tables]

    @property
    def legend(self) -> Mapping[int, str]:
        """The legend that all categorical quantities of a product share. It may be empty."""
        return next((quantity.legend for quantity in self.quantities if quantity.legend), {})

    @property
    def dtype(self) -> str:
        """The stored data type."""
        return "uint8" if self.is_bytes else "float32"

    @property
    def nodata(self) -> float:
        """The stored value of a cell without a result."""
        return BYTE_NODATA if self.is_bytes else np.nan

    def convert_for_storage(self, values: NDArray[np.float32]) -> NDArray[np.float32 | np.uint8]:
        """Return `values` as `dtype`, with NaN replaced by `nodata`."""
        return np.fmin(values, BYTE_NODATA).astype(np.uint8) if self.is_bytes else values
