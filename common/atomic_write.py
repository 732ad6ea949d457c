"""Atomic output: write next to the target, then rename, so that no output is ever partial."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from masksdm.common.errors import MaskSDMError, StorageError

# A file system with less free space than this counts as full.
MIN_FREE_BYTES = 2**20

_DISK_FULL = "the disk is full. Free some space, or request a smaller result."
_NO_PERMISSION = "permission is denied. Check the owner and mode of the output directory."
_READ_ONLY = "the file system or database is read-only. Choose a writable directory."
# GDAL, NetCDF and SQLite raise errors without an errno, so causes are matched by message.
_CAUSES_BY_MESSAGE = {
    os.strerror(errno.ENOSPC): _DISK_FULL,
    "database or disk is full": _DISK_FULL,  # SQLITE_FULL
    "Free disk space available is": _DISK_FULL,  # GDAL's check before it creates a file
    os.strerror(errno.EDQUOT): "the disk quota is exceeded. Free some space, or raise the quota.",
    os.strerror(errno.EACCES): _NO_PERMISSION,
    os.strerror(errno.EPERM): _NO_PERMISSION,
    os.strerror(errno.EROFS): _READ_ONLY,
    "readonly database": _READ_ONLY,  # SQLITE_READONLY
    os.strerror(errno.EFBIG): "it exceeds the file size limit. Request a smaller result.",
    os.strerror(errno.EMFILE): "too many files are open. Raise the limit (ulimit -n).",
    os.strerror(errno.EIO): "the storage device reported an I/O error. Check the device.",
    os.strerror(errno.ENOENT): "its directory does not exist. Create the directory.",
}


def get_absolute_path(path: Path) -> Path:
    """Return `path` as an absolute path without `.` and `..`. Symbolic links are not resolved."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def check_overwrite(target: Path, *, overwrite: bool) -> None:
    """Raise `MaskSDMError` if `target` exists and `overwrite` is false."""
    if target.exists() and not overwrite:
        raise MaskSDMError(f"{target} already exists. Choose another --out, or add --overwrite.")


def check_file_target(target: Path, *, overwrite: bool) -> None:
    """Raise `MaskSDMError` if `target` is a directory, or exists while `overwrite` is false."""
    if target.is_dir():
        raise MaskSDMError(f"{target} is a directory. Give --out a file name.")
    check_overwrite(target, overwrite=overwrite)


def sync_file(path: Path) -> None:
    """Flush `path` to disk, so that a power failure after a rename cannot leave it empty."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def translate_storage_errors(
    *error_types: type[Exception], directory: Path | None = None
) -> Iterator[None]:
    """Convert a failed write inside the block into a `StorageError` that names the cause.

    The message contains no path, because a server sends it to clients.

    Args:
        *error_types: The exceptions, besides `OSError`, with which a library reports the failure.
        directory: The output directory. Its free space is measured if the exception names no cause.
    """
    caught_types: tuple[type[Exception], ...] = OSError, *error_types
    try:
        yield
    except caught_types as error:
        raise StorageError(
            f"The result can't be written: {_describe_storage_error(error, directory)}"
        ) from error


def _describe_storage_error(error: Exception, directory: Path | None) -> str:
    message = str(getattr(error, "strerror", None) or error)
    for fragment, cause in _CAUSES_BY_MESSAGE.items():
        if fragment in message:
            return cause
    if directory and directory.is_dir() and shutil.disk_usage(directory).free < MIN_FREE_BYTES:
        return _DISK_FULL
    detail = type(error).__name__ if os.sep in message else message.rstrip(".")
    return f"{detail}. Check the storage device, its free space and any quota or file size limit."


@contextmanager
def create_sibling_directory(target: Path) -> Iterator[Path]:
    """Yield an empty temporary directory on the file system of `target`, and then remove it."""
    directory = get_absolute_path(target).parent / f".masksdm-{uuid.uuid4().hex[:12]}.tmp"
    directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def write_atomically(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path to write, which is renamed to `target` if the block succeeds."""
    check_file_target(target, overwrite=overwrite)
    with create_sibling_directory(target) as directory:
        temporary_path = directory / target.name
        yield temporary_path
        sync_file(temporary_path)
        check_overwrite(target, overwrite=overwrite)
        temporary_path.replace(target)
