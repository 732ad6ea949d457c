"""Atomic download of a raster file, with retries."""

import time
import zipfile
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import rasterio

from masksdm.common import MaskSDMError, write_atomically

ATTEMPT_COUNT = 4
TIMEOUT_SECONDS = 60


def download_file(
    url: str, target: Path, progress_callback: Callable[[float], object] = lambda fraction: None
) -> None:
    """Download a GeoTIFF or a zip archive. `target` is created only if the file is intact.

    Args:
        progress_callback: Receives the fraction of the file that each chunk adds.

    Raises:
        MaskSDMError: If the server rejects the request or returns a web page, or if all attempts
            fail.
    """
    with write_atomically(target, overwrite=True) as temporary_path:
        for attempt_index in range(ATTEMPT_COUNT):
            time.sleep(attempt_index)
            try:
                _save_response(url, temporary_path, progress_callback)
                return _verify_file(temporary_path)
            # rasterio's read errors are `OSError`s, and urllib's for an invalid URL a `ValueError`.
            except (OSError, ValueError, HTTPException, zipfile.BadZipFile, zlib.error) as error:
                if isinstance(error, HTTPError) and error.code < 500 and error.code != 429:
                    raise MaskSDMError(
                        f"{url} returned HTTP {error.code}. Not every combination of options is "
                        "published. If the files have moved, pass their new host as --base-url."
                    ) from error
                last_error = error
        raise MaskSDMError(
            f"{url} could not be downloaded intact in {ATTEMPT_COUNT} attempts ({last_error}). "
            "Run the same command again: it skips the files that are complete."
        ) from last_error


def _save_response(url: str, path: Path, progress_callback: Callable[[float], object]) -> None:
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        while chunk := response.read(2**18):
            if not file.tell() and chunk.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                raise MaskSDMError(
                    f"{url} returned a web page instead of the file. Open the URL in a browser: "
                    "it may require a login or show a notice."
                )
            file.write(chunk)
            progress_callback(len(chunk) / float(response.headers["Content-Length"] or "inf"))


def _verify_file(path: Path) -> None:
    """Decode the whole file. No checksum applies, because the publishers' copies differ."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            if member_name := archive.testzip():
                raise zipfile.BadZipFile(f"{member_name} is damaged")
    else:
        with rasterio.open(path, driver="GTiff") as raster:
            for _, window in raster.block_windows():
                raster.read(window=window)
