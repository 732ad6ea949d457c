"""Recipes, which specify the rasters to align: a TOML file, or a list of path patterns."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from masksdm.common import MaskSDMError, format_name_list
from masksdm.rasters.sources.discovery import find_rasters

CellSize = Annotated[FiniteFloat, Field(gt=0)]


class LayerRecipe(BaseModel):
    """A `[[layers]]` or `[[present]]` table. Its keys override the metadata of the file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: str
    name: str | None = None
    band: int | str | None = None
    group: str | None = None
    units: str | None = None
    depth: str | None = None
    scale: FiniteFloat | None = None
    offset: FiniteFloat | None = None
    nodata: float | tuple[float, ...] = ()
    crs: str | int | None = None
    resampling: Literal["nearest", "bilinear", "average", "mode", "min", "max"] | None = None
    categorical: bool | None = None

    @property
    def nodata_values(self) -> tuple[float, ...]:
        """`nodata` as a tuple."""
        return self.nodata if isinstance(self.nodata, tuple) else (self.nodata,)


class Fix(LayerRecipe):
    """A `[[fixes]]` table: overrides for a file or band that a layer's pattern includes."""

    skip: bool = False


class Recipe(BaseModel):
    """The inputs and the target grid of a stack.

    `present` holds the reference-period layers of a scenario that is applied as an anomaly.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    layers: list[LayerRecipe] = Field(min_length=1)
    present: list[LayerRecipe] = []
    fixes: list[Fix] = []
    bbox: str | list[float] | None = None
    crs: str | int | None = None
    resolution: CellSize | tuple[CellSize, CellSize] | None = None
    land: str | None = None
    categorical: list[str] = []
    derive: list[Literal["slope", "aspect"]] = []
    description: str | None = None


def read_recipe(path: Path) -> Recipe:
    """Read the TOML recipe at `path`, and expand each table into one per matching file.

    Raises:
        MaskSDMError: The file is not a valid recipe, or a pattern in it matches no raster.
    """
    try:
        recipe = Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise MaskSDMError(f"{path} is not TOML in UTF-8: {error}.") from error
    except ValidationError as error:
        detail = error.errors()[0]
        location = [str(part + 1) if isinstance(part, int) else part for part in detail["loc"]]
        keys = LayerRecipe.model_fields if len(location) > 1 else Recipe.model_fields
        raise MaskSDMError(
            f"{path}, {' '.join(location)}: {detail['msg']}. The valid keys are {', '.join(keys)}."
        ) from error
    expanded_tables = {
        key: [
            layer.model_copy(update={"path": raster})
            for layer in getattr(recipe, key)
            for raster in find_rasters(layer.path, path.parent)
        ]
        for key in ("layers", "present", "fixes")
    }
    if not expanded_tables["layers"]:
        raise MaskSDMError(f"The layers of {path} match no raster, only sidecar files.")
    return recipe.model_copy(update=expanded_tables)


def create_recipe(patterns: Sequence[str]) -> Recipe:
    """Return a recipe with one layer for each raster that `patterns` match, and no overrides."""
    rasters = [raster for pattern in patterns for raster in find_rasters(pattern, Path())]
    if not rasters:
        raise MaskSDMError(
            f"{format_name_list(patterns)}: none is a raster. Give the raster file instead of its "
            "sidecar file."
        )
    return Recipe(layers=[LayerRecipe(path=raster) for raster in rasters])
