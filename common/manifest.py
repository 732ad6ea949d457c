"""Stacks and models on disk: a directory with a manifest, content hashes and a fingerprint."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from masksdm.common.atomic_write import (
    check_overwrite,
    create_sibling_directory,
    get_absolute_path,
    sync_file,
)
from masksdm.common.errors import MaskSDMError

MANIFEST_NAME = "manifest.json"

# Hashing a global stack would take longer than most requests. A file larger than this is hashed
# again only if its size or modification time has changed.
LARGE_FILE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class ArtifactDirectory:
    """A stored stack or model whose manifest has been read and validated.

    Attributes:
        kind: "stack" or "model".
        version: The format version that it was stored in.
        name: The directory's name.
        path: The directory that holds the files.
        fingerprint: A hash of `content` and of every file. It does not depend on `name`.
        content: The metadata that is specific to `kind`.
        files: The manifest entry of each file, by file name.
    """

    kind: str
    version: int
    name: str
    path: Path
    fingerprint: str
    content: dict[str, Any]
    files: dict[str, dict[str, Any]]

    def create_corruption_error(self, cause: str) -> MaskSDMError:
        """Return the error that reports this artifact as damaged because of `cause`."""
        return _create_corruption_error(self.kind, self.name, cause)

    def verify_file(self, name: str) -> None:
        """Raise `MaskSDMError` if the file `name` is missing or does not match the manifest."""
        path, entry = self.path / name, self.files[name]
        if not path.is_file():
            raise self.create_corruption_error(f"{name} is missing")
        if entry.get("stamp") != _get_file_stamp(path) and entry["sha256"] != _hash_file(path):
            raise self.create_corruption_error(f"{name} has changed since it was written")

    def read_bytes(self, name: str) -> bytes:
        """Return the verified content of the file `name`."""
        path = self.path / name
        data = path.read_bytes() if path.is_file() else b""
        # Verifying after the read detects a directory that was replaced in the meantime.
        self.verify_file(name)
        return data


@dataclass(frozen=True)
class ArtifactFormat:
    """Writes artifact directories of one kind in `version`, and reads every version up to it."""

    kind: str
    version: int

    def open(self, target: Path) -> ArtifactDirectory:
        """Read and validate the manifest in `target`. Other files are verified when they are read.

        Raises:
            MaskSDMError: `target` is missing or damaged, or has another kind or a later version.
        """
        name, path = get_absolute_path(target).name, _resolve_existing_path(target)
        if not (path / MANIFEST_NAME).is_file():
            cause = f"it has no {MANIFEST_NAME}" if path.is_dir() else "there is no such directory"
            raise MaskSDMError(f"{target} is not a {self.kind}: {cause}.")
        try:
            manifest = json.loads((path / MANIFEST_NAME).read_bytes())
            kind, version = manifest["kind"], manifest["format_version"]
            if kind != self.kind:
                raise MaskSDMError(f"{target} is a {kind}, not a {self.kind}.")
            if version not in range(1, self.version + 1):
                raise MaskSDMError(
                    f"{target} has {kind} format {version}, and this release reads up to format "
                    f"{self.version}. Upgrade masksdm."
                )
            content, files = manifest["content"], manifest["files"]
            if manifest["fingerprint"] != _compute_fingerprint(content, files):
                raise _create_corruption_error(
                    kind, name, f"{MANIFEST_NAME} has changed since it was written"
                )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _create_corruption_error(
                self.kind, name, f"{MANIFEST_NAME} can't be read"
            ) from error
        return ArtifactDirectory(kind, version, name, path, manifest["fingerprint"], content, files)

    def check_target(self, target: Path, *, overwrite: bool) -> None:
        """Raise `MaskSDMError` unless writing to `target` is safe.

        `target` may be missing or empty. With `overwrite`, it may also be a readable artifact of
        this kind that contains no other files, since replacing it would delete them.
        """
        path = _resolve_existing_path(target)
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return
        check_overwrite(path, overwrite=overwrite)
        try:
            file_names = (MANIFEST_NAME, *self.open(target).files)
        except MaskSDMError as error:
            raise MaskSDMError(
                f"--overwrite replaces only a {self.kind} that can be read. Remove {target} "
                "manually, or choose another --out."
            ) from error
        # GIS programs create sidecar files for the rasters that they open.
        deletable_names = {
            name + suffix for name in file_names for suffix in ("", ".aux.xml", ".ovr")
        } | {".DS_Store"}
        for entry in path.iterdir():
            if entry.name not in deletable_names:
                raise MaskSDMError(
                    f"{entry} is not part of the {self.kind}, and --overwrite would delete it. "
                    "Move it, or choose another --out."
                )

    @contextmanager
    def write_directory(
        self, target: Path, content: dict[str, Any], *, overwrite: bool
    ) -> Iterator[Path]:
        """Yield an empty temporary directory, which becomes `target` if the block succeeds.

        The manifest is added after the block. It holds `content` and the hash of each file.
        """
        self.check_target(target, overwrite=overwrite)
        target = target.resolve()
        with create_sibling_directory(target) as temporary_directory:
            yield temporary_directory
            self._write_manifest(temporary_directory, content)
            self.check_target(target, overwrite=overwrite)
            backup_path = _get_backup_path(target)
            if target.exists():
                shutil.rmtree(backup_path, ignore_errors=True)
                target.rename(backup_path)
            temporary_directory.rename(target)
            shutil.rmtree(backup_path, ignore_errors=True)

    def _write_manifest(self, directory: Path, content: dict[str, Any]) -> None:
        files: dict[str, dict[str, Any]] = {}
        for path in sorted(directory.iterdir()):
            sync_file(path)
            files[path.name] = {"sha256": _hash_file(path)}
            if path.stat().st_size > LARGE_FILE_BYTES:
                files[path.name]["stamp"] = _get_file_stamp(path)
        manifest = {
            "kind": self.kind,
            "format_version": self.version,
            "fingerprint": _compute_fingerprint(content, files),
            "content": content,
            "files": files,
        }
        (directory / MANIFEST_NAME).write_text(json.dumps(manifest, indent=1, allow_nan=False))
        sync_file(directory / MANIFEST_NAME)


def read_artifact_kind(path: Path) -> str | None:
    """Return the `kind` in the manifest of the directory `path`, or None if it has no manifest."""
    try:
        return str(json.loads((path / MANIFEST_NAME).read_bytes())["kind"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise _create_corruption_error(
            "directory", path.name, f"{MANIFEST_NAME} can't be read"
        ) from error


def _get_backup_path(target: Path) -> Path:
    return target.resolve().parent / f".{target.resolve().name}.replaced"


def _resolve_existing_path(target: Path) -> Path:
    """Return `target`, or its backup after a crash between the two renames that replace it."""
    backup_path = _get_backup_path(target)
    return backup_path if not target.exists() and backup_path.exists() else target


def _create_corruption_error(kind: str, name: str, cause: str) -> MaskSDMError:
    return MaskSDMError(
        f"The {kind} '{name}' is damaged: {cause}. Restore it from a copy, or create it again."
    )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_file_stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


def _compute_fingerprint(content: dict[str, Any], files: dict[str, dict[str, Any]]) -> str:
    hashes = {name: entry["sha256"] for name, entry in files.items()}
    return hashlib.sha256(json.dumps([content, hashes], sort_keys=True).encode()).hexdigest()[:32]
