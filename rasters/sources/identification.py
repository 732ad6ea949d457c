"""Identification of the variable that a raster band holds."""

from pathlib import Path
from xml.etree import ElementTree

import rasterio.shutil

from masksdm.common import RESERVED_NAMES, MaskSDMError, Variable, normalize_variable_name
from masksdm.rasters.catalogue import (
    CATALOGUE,
    get_soilgrids_edition,
    is_transformed,
    recognise_variable,
)
from masksdm.rasters.sources.recipe import LayerRecipe


def identify_variable(
    dataset: rasterio.io.DatasetReader, band: int, layer: LayerRecipe, band_label: str
) -> Variable:
    """Return a band's variable, from the recipe, the band's label or the file name.

    A band's position is never used, because publishers order bands differently.

    Args:
        dataset: The open raster.
        band: The one-based band number.
        layer: The band's recipe. Its `band` is None if the file has only one band.
        band_label: The band's description in the file, which may be empty.

    Raises:
        MaskSDMError: The names are missing, contradictory or reserved.
    """
    path, is_only_band = Path(layer.path), layer.band is None
    band_entry = recognise_variable(band_label)
    file_entry = recognise_variable(path.stem) if is_only_band else None
    # In terra, a raster that is computed from a layer inherits that layer's band name.
    may_be_inherited = is_only_band and path.suffix.lower() not in (".nc", ".nc4")
    if layer.name:
        name = normalize_variable_name(layer.name)
        is_label_reliable = not (may_be_inherited or is_transformed(path.stem))
        recognised_entry = file_entry or (band_entry if is_label_reliable else None)
    else:
        if (
            band_entry
            and (file_entry or may_be_inherited)
            and not _contains_variable_name(path.stem, band_entry.name)
        ):
            name = file_entry.name if file_entry else normalize_variable_name(path.stem)
            raise MaskSDMError(
                f"{layer.path} is named as {name}, but its band as {band_entry.name}. Rename the "
                f'file, or state the variable in a recipe: name = "{name}" or '
                f'name = "{band_entry.name}".'
            )
        if band_entry and is_transformed(path.stem):
            raise MaskSDMError(
                f"The name of {layer.path} suggests that its band {band_label} is no longer "
                f"{band_entry.name}. If it is, rename the file. If not, give each band a "
                'name = "..." in a recipe.'
            )
        if not (band_label or is_only_band):
            raise MaskSDMError(
                f"{layer.path} has several bands without names, and their order does not identify "
                'them. List each one in a recipe, with band = 1 and name = "...".'
            )
        recognised_entry = file_entry or band_entry
        fallback_name = normalize_variable_name(path.stem if is_only_band else band_label)
        name = recognised_entry.name if recognised_entry else fallback_name
    if published_entry := file_entry or band_entry:
        _check_soilgrids_edition(layer.path, published_entry.name, name)
    entry = CATALOGUE.get(name, recognised_entry)
    group = normalize_variable_name(layer.group or (entry.group if entry else "other"))
    if layer.group and group in RESERVED_NAMES:
        raise MaskSDMError(f"The group name '{layer.group}' is reserved. Choose another.")
    may_have_classes = layer.categorical is None and name not in CATALOGUE
    depths = layer.depth, file_entry and file_entry.depth, band_entry and band_entry.depth
    return Variable(
        name=name,
        group=group,
        units=layer.units or (entry.units if entry else None),
        categorical=layer.categorical or (may_have_classes and _has_classes(dataset, band)),
        depth=next((depth for depth in depths if depth), None),
    )


def _has_classes(dataset: rasterio.io.DatasetReader, band: int) -> bool:
    """Return whether `band` has a colour table, or class names in a sidecar as R's terra writes."""
    if dataset.colorinterp[band - 1] == rasterio.enums.ColorInterp.palette:
        return True
    if not any(file.endswith(".aux.xml") for file in dataset.files):
        return False
    # rasterio exposes class names only through a VRT copy.
    with rasterio.io.MemoryFile(ext="vrt") as vrt:
        rasterio.shutil.copy(dataset, vrt.name, driver="VRT")
        element = ElementTree.fromstring(vrt.read()).findall("VRTRasterBand")[band - 1]
    # Type 2 is a string column in GDAL's raster attribute table.
    return bool(element.findall("CategoryNames") or element.findall(".//FieldDefn[Type='2']"))


def _check_soilgrids_edition(path: str, published_name: str, name: str) -> None:
    published_edition, edition = map(get_soilgrids_edition, (published_name, name))
    if published_edition and edition and published_edition != edition:
        raise MaskSDMError(
            f"{path} is {published_name} of SoilGrids {published_edition}, and {name} belongs to "
            f"SoilGrids {edition}. The editions differ in units and in method, so they are not "
            "interchangeable. Remove the layer's name from the recipe."
        )


def _contains_variable_name(stem: str, name: str) -> bool:
    """Apply the rules for suffixes to prefixes too: europe_bio_1 is bio_1, but log_bio_1 is not."""
    parts = normalize_variable_name(stem).split("_")
    rotations = ("_".join(parts[index:] + parts[:index]) for index in range(len(parts)))
    return any(entry and entry.name == name for entry in map(recognise_variable, rotations))
