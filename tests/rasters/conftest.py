import pytest


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    """Let tests write input rasters under relative paths."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "stack"
