import json
import os
import shutil
from pathlib import Path

import pytest

from masksdm.common import manifest
from masksdm.common.errors import MaskSDMError
from masksdm.common.manifest import ArtifactFormat

FORMAT = ArtifactFormat("stack", version=1)


def write_artifact(target, text, *, overwrite=False):
    with FORMAT.write_directory(target, {"count": 1}, overwrite=overwrite) as directory:
        (directory / "data").write_text(text)
    return target


def read_artifact(target):
    return FORMAT.open(target).read_bytes("data").decode()


def edit_manifest(target, **changes):
    path = target / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_fingerprint_depends_on_content_and_not_on_name(tmp_path):
    original, copy, different = (
        FORMAT.open(write_artifact(tmp_path / name, text))
        for name, text in {"original": "x", "copy": "x", "different": "y"}.items()
    )
    assert original.fingerprint == copy.fingerprint != different.fingerprint


def test_replacing_an_artifact_requires_overwrite(tmp_path):
    target = write_artifact(tmp_path / "stack", "old")
    with pytest.raises(MaskSDMError, match="--overwrite"):
        write_artifact(target, "new")
    assert read_artifact(target) == "old"
    assert read_artifact(write_artifact(target, "new", overwrite=True)) == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_overwrite_never_deletes_unrelated_files(tmp_path):
    target = write_artifact(tmp_path / "stack", "old")
    (target / "thesis.txt").write_text("unrelated")
    for output_path in (target, tmp_path, target / "thesis.txt"):
        with pytest.raises(MaskSDMError, match="--overwrite"):
            write_artifact(output_path, "new", overwrite=True)
    assert (target / "thesis.txt").read_text() == "unrelated"


@pytest.mark.parametrize("successful_rename_count", [0, 1])
def test_old_artifact_is_readable_after_a_crash_at_any_rename(
    tmp_path, monkeypatch, successful_rename_count
):
    target = write_artifact(tmp_path / "stack", "old")
    remaining_renames = iter(range(successful_rename_count))

    def rename_or_crash(source, destination):
        if next(remaining_renames, None) is None:
            raise KeyboardInterrupt
        os.replace(source, destination)  # noqa: PTH105

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename_or_crash)
        write_artifact(target, "new", overwrite=True)
    assert read_artifact(target) == "old"
    assert read_artifact(write_artifact(target, "newer", overwrite=True)) == "newer"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: (path / "data").write_text("odd"), "data has changed"),
        (lambda path: (path / "data").unlink(), "data is missing"),
        (lambda path: (path / "manifest.json").write_text("{"), "manifest.json can't be read"),
        (lambda path: (path / "manifest.json").write_text("[]"), "manifest.json can't be read"),
        (lambda path: edit_manifest(path, content={"count": 2}), "manifest.json has changed"),
        (lambda path: edit_manifest(path, format_version=2), "Upgrade masksdm"),
        (lambda path: edit_manifest(path, kind="model"), "is a model, not a stack"),
        (shutil.rmtree, "no such directory"),
    ],
)
def test_error_names_the_corruption(tmp_path, corrupt, message):
    target = write_artifact(tmp_path / "stack", "old")
    corrupt(target)
    with pytest.raises(MaskSDMError, match=message):
        read_artifact(target)


def test_large_file_is_hashed_again_after_its_modification_time_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "LARGE_FILE_BYTES", 0)
    target = write_artifact(tmp_path / "stack", "old")
    os.utime(target / "data", (1, 1))
    assert read_artifact(target) == "old"
    (target / "data").write_text("odd")
    with pytest.raises(MaskSDMError, match="has changed"):
        read_artifact(target)
