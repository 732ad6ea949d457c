import errno
import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from masksdm.common.atomic_write import translate_storage_errors, write_atomically
from masksdm.common.errors import StorageError


def get_storage_message(error, **options):
    with pytest.raises(StorageError) as caught, translate_storage_errors(RuntimeError, **options):
        raise error
    return str(caught.value)


def test_failed_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path):
    target = tmp_path / "map.tif"
    target.write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(target, overwrite=True) as path:
        path.write_text("partial")
        raise OSError("The disk is full")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("error_number", "expected"),
    [
        (errno.ENOSPC, "the disk is full"),
        (errno.EDQUOT, "the disk quota is exceeded"),
        (errno.EACCES, "permission is denied"),
        (errno.EPERM, "permission is denied"),
        (errno.EROFS, "read-only"),
        (errno.EFBIG, "exceeds the file size limit"),
        (errno.EMFILE, "too many files are open"),
        (errno.ENOENT, "does not exist"),
        (errno.EIO, "I/O error"),
    ],
)
def test_message_names_the_cause_and_no_path(error_number, expected):
    description, path = os.strerror(error_number), "/srv/private/map.tif"
    message = get_storage_message(OSError(error_number, description, path))
    assert expected in message
    assert ("disk is full" in message) == (error_number == errno.ENOSPC)
    assert "private" not in message


@pytest.mark.parametrize(
    ("library_message", "expected"),
    [
        (
            "Attempt to create /srv/private/map.tif failed: Permission denied",
            "permission is denied",
        ),
        ("/srv/private/map.tif: No space left on device", "the disk is full"),
        ("/srv/private/map.tif: TIFFAppendToStrip failed", "RuntimeError"),
        ("NetCDF: HDF error", "NetCDF: HDF error"),
    ],
)
def test_cause_is_read_from_a_library_error_without_errno(library_message, expected):
    message = get_storage_message(RuntimeError(library_message))
    assert expected in message
    assert "private" not in message


@pytest.mark.parametrize(("free_bytes", "is_full"), [(4096, True), (2**30, False)])
def test_unexplained_error_is_a_full_disk_only_without_free_space(
    tmp_path, monkeypatch, free_bytes, is_full
):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free_bytes))
    message = get_storage_message(RuntimeError("NetCDF: HDF error"), directory=tmp_path)
    assert ("disk is full" in message) == is_full


@pytest.mark.parametrize(
    ("pragma", "expected"),
    [("max_page_count = 1", "the disk is full"), ("query_only = 1", "read-only")],
)
def test_sqlite_errors_name_their_cause(tmp_path, pragma, expected):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute(f"PRAGMA {pragma}")
        with pytest.raises(StorageError, match=expected), translate_storage_errors(sqlite3.Error):
            database.execute("CREATE TABLE jobs (id)")


def test_unrelated_errors_are_not_translated():
    with pytest.raises(ValueError, match="unrelated"), translate_storage_errors(RuntimeError):
        raise ValueError("unrelated")
