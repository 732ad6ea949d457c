"""Sources: the input bands of an alignment, each with its variable, CRS and masked values."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from masksdm.common import (
    MaskSDMError,
    Variable,
    format_name_list,
    is_ambiguous,
    normalize_variable_name,
)
from masksdm.rasters.grid import LON_LAT, FloatArray
from masksdm.rasters.sources.discovery import get_file_size, get_gdal_path
from masksdm.rasters.sources.identification import identify_variable
from masksdm.rasters.sources.recipe import Fix, LayerRecipe
from masksdm.rasters.validation.issues import ValidationIssue, raise_for_issues


@dataclass(frozen=True)
class Source:
    """One band of an input raster.

    Attributes:
        dataset: The open raster.
        band: The one-based band number.
        crs: The CRS from the recipe, or else from the file.
        variable: The variable that the band holds.
        recipe: The band's recipe, with the matching fixes applied.
    """

    dataset: DatasetReader
    band: int
    crs: CRS
    variable: Variable
    recipe: LayerRecipe

    @property
    def file_name(self) -> str:
        """The name of the raster file, without its directory."""
        return Path(self.recipe.path).name

    @property
    def label(self) -> str:
        """The variable and file names, as text for a message."""
        return f"{self.variable.name} in {self.file_name}"

    @property
    def scale(self) -> float:
        """The factor for stored values, from the recipe or else from the file."""
        override = self.recipe.scale
        return float(self.dataset.scales[self.band - 1]) if override is None else override

    @property
    def offset(self) -> float:
        """The term that is added after `scale`, from the recipe or else from the file."""
        override = self.recipe.offset
        return float(self.dataset.offsets[self.band - 1]) if override is None else override

    def read(self, window: Window) -> FloatArray:
        """Return the stored values in `window`, without `scale` and `offset`.

        Masked cells, infinite values and the recipe's `nodata` values become NaN.
        """
        try:
            stored = self.dataset.read(self.band, window=window, masked=True)
        except RasterioError as error:
            raise _create_truncation_error(self.recipe.path) from error
        values: FloatArray = stored.data.astype(np.result_type(stored.dtype, np.float32))
        missing_mask = np.ma.getmaskarray(stored) | np.isinf(values)
        for nodata in self.recipe.nodata_values:
            # The lowest float32 is commonly written with few digits, as -3.4e38.
            tolerance = 1e-2 if abs(nodata) > 1e30 else 1e-7
            missing_mask |= np.isclose(values, np.float64(nodata), rtol=tolerance, atol=0)
        values[missing_mask] = np.nan
        return values


def open_sources(layers: list[LayerRecipe], fixes: list[Fix], files: ExitStack) -> list[Source]:
    """Return one source for each band of `layers` that `fixes` do not skip.

    The datasets stay open until `files` closes.

    Raises:
        LayerValidationError: Files lack a CRS, or several bands hold the same variable.
        MaskSDMError: A file is unreadable, or a band cannot be identified.
    """
    sources: dict[str, Source] = {}
    issues: list[ValidationIssue] = []
    for layer in layers:
        for result in _open_layer(layer, fixes, files):
            if isinstance(result, ValidationIssue):
                issues.append(result)
            elif (first := sources.setdefault(result.variable.name, result)) is not result:
                issues.append(_create_duplicate_issue(first, result))
    # The bands of one file report the same issue.
    raise_for_issues([issue for index, issue in enumerate(issues) if issue not in issues[:index]])
    if layers and not sources:
        raise MaskSDMError("The recipe's fixes skip every layer. Keep at least one.")
    for name, source in sources.items():
        if is_ambiguous(name, (other.variable for other in sources.values())):
            raise MaskSDMError(
                f"The name '{name}' for {source.file_name} is reserved for coordinates or a group. "
                'Omit the file, or give it another name = "..." in a recipe.'
            )
    return list(sources.values())


def mark_categorical(sources: list[Source], names: list[str]) -> list[Source]:
    """Return `sources` with the variables called `names` marked as categorical."""
    categorical_names = set(map(normalize_variable_name, names))
    source_names = [source.variable.name for source in sources]
    if unknown_names := categorical_names.difference(source_names):
        raise MaskSDMError(
            f"No layer is called {min(unknown_names)}. The layers are: "
            f"{format_name_list(source_names)}."
        )
    return [
        replace(source, variable=replace(source.variable, categorical=True))
        if source.variable.name in categorical_names
        else source
        for source in sources
    ]


def compute_cell_size(source: Source) -> tuple[float, float]:
    """Return the width and height of a cell of `source`, in the units of its CRS."""
    transform = source.dataset.transform
    return math.hypot(transform.a, transform.d), math.hypot(transform.b, transform.e)


def parse_crs(text: str | int) -> CRS:
    """Return the geographic or projected CRS for an EPSG code, an authority string or WKT."""
    with suppress(CRSError):
        crs = CRS.from_user_input(int(text) if str(text).isdigit() else text)
        if _is_horizontal(crs):
            return crs
    raise MaskSDMError(f"'{text}' is not a known horizontal CRS. Give a code such as EPSG:4326.")


def _is_horizontal(crs: CRS | None) -> bool:
    return bool(crs and (crs.is_geographic or crs.is_projected))


def _open_layer(
    layer: LayerRecipe, fixes: list[Fix], files: ExitStack
) -> Iterator[Source | ValidationIssue]:
    """Yield a source or an issue for each selected band of the file `layer.path`."""
    fixes = [fix for fix in fixes if Path(fix.path).resolve() == Path(layer.path).resolve()]
    if any(fix.skip and fix.band is None for fix in fixes):
        return
    root = _open_dataset(layer.path, files)
    datasets = [root] if root.count else [_open_dataset(name, files) for name in root.subdatasets]
    # NetCDF files also contain variables that are not grids, such as cell bounds.
    datasets = [dataset for dataset in datasets if not dataset.transform.is_identity]
    if not datasets:
        raise MaskSDMError(
            f"{layer.path} has no georeference. Georeference it in a GIS, or put its header or "
            "world file in the same directory."
        )
    _check_file_size(layer.path, datasets)
    bands = [(dataset, band) for dataset in datasets for band in dataset.indexes]
    labels = [
        dataset.descriptions[band - 1] or dataset.tags(band).get("NETCDF_VARNAME", "")
        for dataset, band in bands
    ]
    for index in _select_bands(layer, labels):
        overrides: dict[str, Any] = {}
        for fix in fixes:
            if fix.band is None or index in _select_bands(fix, labels):
                overrides |= fix.model_dump(exclude_unset=True, exclude={"path"})
        if not overrides.pop("skip", False):
            overrides["band"] = index + 1 if len(bands) > 1 else None
            yield _create_source(*bands[index], layer.model_copy(update=overrides), labels[index])


def _open_dataset(path: str, files: ExitStack) -> DatasetReader:
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            return files.enter_context(rasterio.open(get_gdal_path(path)))
    except RasterioError as error:
        raise MaskSDMError(f"{path} is not a raster that GDAL can read: {error}") from error


def _select_bands(layer: LayerRecipe, labels: list[str]) -> list[int]:
    """Return the zero-based indices of the bands that `layer.band` selects by number or label."""
    selector = normalize_variable_name(layer.band) if isinstance(layer.band, str) else layer.band
    indices = [
        index
        for index, label in enumerate(labels)
        if selector in (None, index + 1, normalize_variable_name(label))
    ]
    if not indices or (layer.name and len(indices) > 1):
        choices = format_name_list(
            f"{number} {label}".strip() for number, label in enumerate(labels, 1)
        )
        cause = "needs one band for its name" if indices else f"has no band {layer.band or 1}"
        raise MaskSDMError(f"{layer.path} {cause}. Set band to one of: {choices}.")
    return indices


def _create_source(
    dataset: DatasetReader, band: int, layer: LayerRecipe, band_label: str
) -> Source | ValidationIssue:
    crs = _read_crs(dataset) if layer.crs is None else parse_crs(layer.crs)
    x, y = dataset.transform @ (dataset.width / 2, dataset.height / 2)
    may_be_degrees = abs(x) <= 360 and abs(y) <= 90
    if crs is None or not _is_horizontal(crs):
        example = (
            'crs = "EPSG:4326" if it is in degrees'
            if may_be_degrees
            else 'crs = "EPSG:..." of its projection'
        )
        return ValidationIssue(
            f"{layer.path} has no CRS. State it in a recipe: {example}.",
            layer.model_copy(update={"band": None}),
            {"crs": "EPSG:4326"} if may_be_degrees else {},
        )
    if crs.is_geographic and not may_be_degrees:
        raise MaskSDMError(
            f"{layer.path} has a CRS in degrees ({crs}), but its centre is at {x:.0f}, {y:.0f}. "
            "State its actual, projected CRS in a recipe, under its [[layers]]."
        )
    return Source(dataset, band, crs, identify_variable(dataset, band, layer, band_label), layer)


def _read_crs(dataset: DatasetReader) -> CRS | None:
    # In the CF conventions, these axis units alone declare longitude and latitude.
    units = {value for key, value in dataset.tags().items() if key.endswith("#units")}
    return dataset.crs or (LON_LAT if units >= {"degrees_east", "degrees_north"} else None)


def _check_file_size(path: str, datasets: list[DatasetReader]) -> None:
    """Detect truncation in uncompressed formats, whose GDAL drivers read missing data as zeros."""
    driver, file_size = datasets[0].driver, 0
    if driver == "netCDF" and Path(path).is_file():
        with Path(path).open("rb") as file:
            file_size = get_file_size(path) if file.read(3) == b"CDF" else 0
    elif driver in ("ENVI", "EHdr", "RRASTER") and not Path(path).is_dir():
        file_size = get_file_size(
            str(Path(path).with_suffix(".gri")) if driver == "RRASTER" else path
        )
    expected_size = sum(
        dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
        for dataset in datasets
    )
    if 0 < file_size < expected_size:
        raise _create_truncation_error(path)


def _create_truncation_error(path: str) -> MaskSDMError:
    return MaskSDMError(
        f"{path} can't be read to its end: it is damaged or truncated. Download or copy it again."
    )


def _create_duplicate_issue(first: Source, second: Source) -> ValidationIssue:
    name = first.variable.name
    if first.dataset is second.dataset:
        return ValidationIssue(
            f"{first.recipe.path} has {first.dataset.count} bands, and several are {name}, as for "
            "times or depths. In a recipe, choose one with band = 1, or combine them in a GIS.",
            first.recipe,
            {},
        )
    first_location, second_location = (
        recipe.path + (f" (band {recipe.band})" if recipe.band else "")
        for recipe in (first.recipe, second.recipe)
    )
    return ValidationIssue(
        f"{first_location} and {second_location} are both {name}. Omit one, or give it another "
        'name = "..." in a recipe.',
        second.recipe,
        {"skip": True} if first_location != second_location else {},
    )
