import numpy as np

from helpers import AT_SEA, INLAND, NO_SOIL, assert_command_fails, post_points
from masksdm.app.inputs.points import read_coordinates
from masksdm.app.inputs.tables.reader import parse_table


def test_a_projected_crs_does_not_apply_to_columns_in_degrees():
    table = parse_table(b"longitude,latitude,x_3035\n9.8,47.2,4305500\n", "t", ["longitude"])
    assert np.ravel(read_coordinates(table, "EPSG:3035", required=True)).tolist() == [9.8, 47.2]


def test_prediction_warns_about_swapped_coordinates(client):
    swapped = [{"lon": point["lat"], "lat": point["lon"]} for point in (INLAND, NO_SOIL, AT_SEA)]
    assert "most likely swapped" in post_points(client, swapped)["warnings"][0]
    assert post_points(client, [AT_SEA])["warnings"] == []


def test_training_reports_swapped_coordinates(demo, tmp_path):
    text = (demo.inputs / "plots.csv").read_text()
    (tmp_path / "plots.csv").write_text(text.replace("longitude,latitude", "latitude,longitude"))
    tables = "--plots", tmp_path / "plots.csv", "--occurrences", demo.inputs / "occurrences.csv"
    assert "most likely swapped" in assert_command_fails(
        "train", *tables, "--stack", demo.stack, "--out", tmp_path / "model"
    )
