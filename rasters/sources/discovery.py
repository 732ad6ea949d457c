"""Expansion of paths, glob patterns, directories and zip archives into raster files."""

import fnmatch
import glob
import re
import unicodedata
import zipfile
from pathlib import Path, PurePath

from masksdm.common import MaskSDMError
from masksdm.rasters.catalogue import recognise_variable

RASTER_SUFFIXES = (
    *(".tif", ".tiff", ".asc", ".bil", ".bsq", ".envi"),
    *(".flt", ".grd", ".img", ".nc", ".nc4", ".vrt"),
)
# Files that accompany a raster, and that a pattern such as directory/* also matches.
SIDECAR_SUFFIXES = ".hdr", ".prj", ".xml", ".ovr", ".gri", ".tfw", ".blw", ".stx", ".md", ".pdf"
_ZIP_MEMBER_PATH = re.compile(r"(.+\.zip)[/\\](.+)", re.IGNORECASE)


def find_rasters(pattern: str, base_directory: Path) -> list[str]:
    """Return the paths of the rasters that `pattern` matches, relative to `base_directory`.

    The paths are in natural order: bio_2 precedes bio_10. A member of a zip archive has the path
    `archive.zip/member`. If `pattern` is a directory, its climate layers come first, because the
    first layer defines the land mask and soil layers have missing cells.

    Raises:
        MaskSDMError: `pattern` matches no file, or matches no raster and is not a sidecar file.
    """
    expanded_pattern = Path(pattern).expanduser()
    path = base_directory / expanded_pattern
    if archive_and_member := _split_zip_path(str(path)):
        archive, member = archive_and_member
        members = _list_raster_members(archive)
        matches = [member] if member in members else fnmatch.filter(members, member)
        rasters = [f"{archive}/{match}" for match in matches]
    else:
        matches = glob.glob(str(expanded_pattern), root_dir=base_directory, recursive=True)  # noqa: PTH207
        paths = [path] if path.exists() else [base_directory / match for match in matches]
        if not paths:
            raise MaskSDMError(f"No file matches {path}.")
        rasters = [raster for matched_path in paths for raster in _list_rasters(matched_path)]
    if not rasters and path.suffix.lower() not in SIDECAR_SUFFIXES:
        raise MaskSDMError(
            f"{path} contains no raster. Expected files ending in {', '.join(RASTER_SUFFIXES)}."
        )
    rasters.sort(key=_get_natural_sort_key)
    return sorted(rasters, key=_is_climate_layer, reverse=True) if path.is_dir() else rasters


def get_gdal_path(path: str) -> str:
    """Return the name under which GDAL opens `path`, which may be a member of a zip archive."""
    parts = _split_zip_path(path)
    return f"/vsizip/{{{parts[0].absolute()}}}/{parts[1]}" if parts else path


def contains_rasters(archive: Path) -> bool:
    """Return whether the zip file `archive` has a member with a raster's extension."""
    return bool(_list_raster_members(archive))


def get_file_size(path: str) -> int:
    """Return the uncompressed size in bytes of `path`, which may be a member of a zip archive."""
    if parts := _split_zip_path(path):
        with zipfile.ZipFile(parts[0]) as archive:
            return archive.getinfo(parts[1]).file_size
    return Path(path).stat().st_size


def _get_natural_sort_key(path: str) -> list[str | int]:
    parts = re.split(r"(\d+)", unicodedata.normalize("NFD", path).casefold())
    return [int(part) if part.isdecimal() else part for part in parts]


def _is_climate_layer(path: str) -> bool:
    entry = recognise_variable(Path(path).stem)
    return entry is not None and entry.group == "worldclim"


def _list_rasters(path: Path) -> list[str]:
    # A directory that contains hdr.adf is one raster, in the ArcInfo grid format.
    if path.is_dir() and not (path / "hdr.adf").exists():
        return [
            raster
            for child in path.iterdir()
            if not _is_hidden(child.name)
            and (child.is_dir() or child.suffix.lower() in (*RASTER_SUFFIXES, ".zip"))
            for raster in _list_rasters(child)
        ]
    if path.suffix.lower() == ".zip":
        return [f"{path}/{member}" for member in _list_raster_members(path)]
    return [] if path.suffix.lower() in SIDECAR_SUFFIXES else [str(path)]


def _list_raster_members(archive: Path) -> list[str]:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            return [
                member.as_posix()
                for member in map(PurePath, zip_file.namelist())
                if member.suffix.lower() in RASTER_SUFFIXES
                and not any(map(_is_hidden, member.parts))
            ]
    except zipfile.BadZipFile as error:
        raise MaskSDMError(
            f"{archive} is damaged or truncated. Download or copy it again."
        ) from error


def _split_zip_path(path: str) -> tuple[Path, str] | None:
    """Return the archive and the member name, or None if `path` is not inside a zip archive."""
    if (match := _ZIP_MEMBER_PATH.fullmatch(path)) and Path(match[1]).is_file():
        return Path(match[1]), match[2].replace("\\", "/")
    return None


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))
