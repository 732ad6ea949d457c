"""Importance and response curves as PNG files."""

import pytest

from helpers import SPECIES, assert_command_succeeds

PNG_SIGNATURE = b"\x89PNG"


@pytest.mark.parametrize("analysis", ["importance", "curves"])
def test_the_route_and_the_command_give_the_same_png(demo, client, tmp_path, analysis):
    query = {"species": SPECIES, "variables": "bio_1,soc", "format": "png"}
    response = client.get(f"/v1/{analysis}", params=query)
    assert response.headers["content-type"] == "image/png"
    assert response.content.startswith(PNG_SIGNATURE)
    assert_command_succeeds(
        *(analysis, "--model", demo.model, "--species", SPECIES, "--variables", "bio_1,soc"),
        *("--out", tmp_path / "figure.png"),
    )
    assert (tmp_path / "figure.png").read_bytes() == response.content
