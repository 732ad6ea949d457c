"""Importing the authors' release. The expected values were produced by the authors' code."""

import shutil
import tracemalloc

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import rasterio

from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_problem_detail,
    open_map,
    read_full_layer,
    write_raster,
)
from masksdm.app.inference.compatibility import check_compatibility
from masksdm.app.training import import_checkpoint
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import TEST
from masksdm.model.published import read_satclip
from masksdm.rasters.stack import Stack


def build_command(release, output_directory, data_directory=None):
    return [
        *("import-checkpoint", release / "epoch_1.pt"),
        *("--data", data_directory or release / "data", "--out", output_directory),
    ]


@pytest.fixture(scope="module")
def model_directory(release, tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported") / "authors"
    assert_command_succeeds(*build_command(release, directory))
    return directory


@pytest.fixture(scope="module")
def plots(release):
    paths = (release / "data").glob("*_data.csv")
    table = pd.concat(
        [pd.read_csv(path, index_col=0).set_index("PlotObservationID") for path in paths], axis=1
    )
    embeddings = pd.DataFrame(np.load(release / "data/satclip_embeddings.npy"), table.index)
    return table.join(embeddings.add_prefix("satclip_"))


@pytest.fixture
def data_directory(release, tmp_path):
    """A writable copy of the authors' data."""
    directory = tmp_path / "data"
    directory.mkdir()
    for path in (release / "data").iterdir():
        shutil.copyfile(path, directory / path.name)
    return directory


@pytest.fixture(scope="module")
def worldclim_directory(shared):
    return shared / "data/rasters/worldclim21_10m"


def test_the_split_and_statistics_equal_the_authors(model_directory, release, plots):
    model = Model(model_directory)
    split = pd.read_csv(release / "expected_split.csv").split.to_numpy()
    coordinates, held_out = plots[["Longitude", "Latitude"]].to_numpy(np.float32), model.held_out
    np.testing.assert_array_equal(held_out.training_coordinates, coordinates[split == "train"])
    np.testing.assert_array_equal(held_out.coordinates, coordinates[split != "train"])
    np.testing.assert_array_equal(held_out.split_labels == TEST, split[split != "train"] == "test")
    expected = pd.read_csv(release / "expected_statistics.csv", index_col=0)
    variables = [model.variables[name] for name in expected.index.str.lower()]
    actual = [(variable.mean, variable.std) for variable in variables]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_points_reproduces_all_of_the_authors_scores(model_directory, release, plots, tmp_path):
    expected = pd.read_csv(release / "expected_scores.csv", index_col=0)
    for variables, rows in expected.groupby("variables"):
        plots.loc[rows.index].to_csv(tmp_path / "in.csv")
        assert_command_succeeds(
            *("points", tmp_path / "in.csv", "--model", model_directory, "--variables", variables),
            *("--out", tmp_path / "out.csv", "--overwrite"),
        )
        scores = pd.read_csv(tmp_path / "out.csv")[rows.columns[1:]]
        np.testing.assert_allclose(scores, rows.iloc[:, 1:], rtol=0, atol=1e-4)


def test_a_vector_variable_is_a_json_array(model_directory, release, plots):
    expected = pd.read_csv(release / "expected_scores.csv", index_col=0)
    row = expected.query("variables == 'satclip'").iloc[0]
    vector = plots.filter(like="satclip").loc[row.name].tolist()
    client = create_client([model_directory], [])

    def post_vector(value):
        return client.post("/v1/points", json={"points": [{"values": {"satclip": value}}]})

    scores = post_vector(vector).json()["results"][0]["scores"]
    assert scores == pytest.approx(row[1:].to_dict(), abs=1e-4)
    assert post_vector(None).json()["results"][0]["missing"] == ["satclip"]
    detail = get_problem_detail(post_vector(vector[1:]), 422)
    assert all(term in detail for term in ("satclip", "255", "256"))


@pytest.mark.parametrize("order", "CF")
def test_occurrences_are_read_in_chunks_in_either_memory_order(
    release, data_directory, tmp_path, monkeypatch, order
):
    path = data_directory / "species_occurrences.npy"
    occurrences = np.load(path)
    np.save(path, np.array(occurrences, order=order))
    monkeypatch.setattr(import_checkpoint, "CHUNK_BYTES", 1300)
    assert_command_succeeds(*build_command(release, tmp_path / "model", data_directory))
    is_held_out = pd.read_csv(release / "expected_split.csv").split != "train"
    expected = occurrences[is_held_out][:, occurrences.sum(axis=0) > 20]
    actual = np.unpackbits(Model(tmp_path / "model").held_out.packed_presences, axis=1, count=5)
    np.testing.assert_array_equal(actual, expected)


def test_reading_occurrences_allocates_a_small_fraction_of_the_file(tmp_path, monkeypatch):
    occurrences = np.eye(4000, dtype=bool)
    np.save(tmp_path / "occurrences.npy", occurrences)
    monkeypatch.setattr(import_checkpoint, "CHUNK_BYTES", 2**17)
    tracemalloc.start()
    try:
        presences = import_checkpoint._read_presences(tmp_path / "occurrences.npy", (4000, 4000))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < occurrences.nbytes / 10
    np.testing.assert_array_equal(presences.toarray(), occurrences)


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        ("species_occurrences.npy", lambda data: data[:-9], "species_occurrences.npy is truncated"),
        ("cover_data.csv", lambda data: data.replace(b"\n0,22,", b"\n0,23,"), "different plots"),
        ("species_names.csv", lambda data: data + b"Exemplum novum,9\n", "by 10 species"),
    ],
)
def test_a_corrupt_release_is_rejected(
    release, data_directory, tmp_path, file_name, corrupt, message
):
    path = data_directory / file_name
    path.write_bytes(corrupt(path.read_bytes()))
    command = build_command(release, tmp_path / "model", data_directory)
    assert message in assert_command_fails(*command)
    assert not (tmp_path / "model").exists()


def test_a_map_from_a_named_encoder_matches_a_point_with_its_vector(
    release, data_directory, plots, satclip_file, worldclim_directory, tmp_path, monkeypatch
):
    encoder = read_satclip(satclip_file)
    embeddings = encoder(*plots[["Longitude", "Latitude"]].to_numpy().T)
    np.save(data_directory / "satclip_embeddings.npy", embeddings)
    hub_files = {("microsoft/SatCLIP-ViT16-L40", "satclip-vit16-l40.ckpt"): satclip_file}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: hub_files[key])
    command = *build_command(release, tmp_path / "model", data_directory), "--satclip"
    assert "be downloaded" in assert_command_fails(*command, "microsoft/SatCLIP-other")
    assert "Warning" not in assert_command_succeeds(*command, "microsoft/SatCLIP-ViT16-L40")

    create_stack(
        tmp_path / "stack", worldclim_directory / "wc2.1_10m_bio_1.tif", bbox=[6, 46, 7, 47]
    )
    client = create_client([tmp_path / "model"], [tmp_path / "stack"])
    with open_map(client.get("/v1/map?species=Exemplum_album&exclude=bio_1,location")) as raster:
        assert raster.tags()["variables"] == "satclip"
        map_score, centre = raster.read(1)[2, 3], rasterio.transform.xy(raster.transform, 2, 3)
    point = {"values": {"satclip": encoder(*np.reshape(centre, (2, 1)))[0].tolist()}}
    response = client.post("/v1/points", json={"points": [point], "variables": ["satclip"]}).json()
    assert response["results"][0]["scores"]["Exemplum album"] == pytest.approx(map_score, abs=1e-5)


def test_a_mismatched_encoder_is_excluded_by_default(release, satclip_file, tmp_path):
    command = build_command(release, tmp_path / "model")
    assert "Warning" in assert_command_succeeds(*command, "--satclip", satclip_file)
    body = {"points": [{"lon": 6.6, "lat": 46.5}]}
    response = create_client([tmp_path / "model"], []).post("/v1/points", json=body).json()
    assert response["variables"] == ["longitude", "latitude"]
    assert "matching encoder" in response["warnings"][0]


def test_global_climate_layers_are_compatible_but_slope_from_a_coarse_grid_is_not(
    model_directory, worldclim_directory, tmp_path
):
    paths = [worldclim_directory / f"wc2.1_10m_{name}.tif" for name in ("bio_1", "bio_12", "elev")]
    stack = create_stack(tmp_path / "world", *paths, derive=["slope"])
    assert list(check_compatibility(Model(model_directory), stack).rejection_reasons) == ["slope"]


def test_a_regional_stack_is_compared_with_the_plots_of_its_region(
    model_directory, worldclim_directory, tmp_path
):
    assert_command_succeeds(
        "align",
        worldclim_directory / "*.tif",
        "--bbox",
        "-12,34,35,72",
        "--out",
        tmp_path / "europe",
    )
    model, europe = Model(model_directory), Stack(tmp_path / "europe")
    assert check_compatibility(model, europe).rejection_reasons == {}
    flipped_bio_1 = np.nan_to_num(read_full_layer(europe, "bio_1")[::-1], nan=8)
    corrupt_stack = create_stack(
        tmp_path / "corrupt",
        {"path": europe.path / "bio_12.tif", "scale": 0.4},
        write_raster(tmp_path / "bio_1.tif", flipped_bio_1, transform=europe.grid.transform),
    )
    assert set(check_compatibility(model, corrupt_stack).rejection_reasons) == {"bio_1", "bio_12"}
    small_stack = create_stack(
        tmp_path / "small", europe.path / "elevation.tif", derive=["slope"], bbox=[0, 42, 20, 54]
    )
    assert list(check_compatibility(model, small_stack).rejection_reasons) == ["slope"]
