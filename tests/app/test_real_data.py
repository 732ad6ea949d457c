"""Published rasters and surveys. Expected values are those that their sources state."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from helpers import (
    assert_command_succeeds,
    create_stack,
    read_full_layer,
    run_command,
    sample_layer,
)
from masksdm.common import MaskSDMError
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack


@pytest.fixture(scope="module")
def europe(shared, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("real") / "europe"
    assert_command_succeeds(
        "align", "--recipe", shared / "data/europe.toml", "--out", output_directory
    )
    return output_directory


def test_four_grids_are_aligned_onto_one_with_the_documented_values(europe, shared):
    stack = Stack(europe)
    assert (len(stack.layers), stack.grid.width, stack.grid.height) == (26, 282, 228)
    assert sample_layer(stack, "bio_1", 2.35, 48.85) == pytest.approx(11.4481, abs=1e-4)
    assert sample_layer(stack, "bio_10", 2.35, 48.85) == pytest.approx(18.6205, abs=1e-4)
    assert sample_layer(stack, "phh2o", 1.7, 48.2) == pytest.approx(68.1351, abs=1e-4)
    assert sample_layer(stack, "bdticm", 1.7, 48.2) == pytest.approx(2553.25, rel=0.1)
    assert sample_layer(stack, "lights2009", 2.35, 48.85) == pytest.approx(10, abs=0.1)
    assert np.nanmax(read_full_layer(stack, "built2009")) <= 10


def test_a_homolosine_layer_agrees_with_its_copy_in_degrees(shared, tmp_path):
    rasters = shared / "data/rasters"
    homolosine = {"path": rasters / "soilgrids2_global_homolosine_20km/soil_ph.tiff", "name": "ph"}
    degrees = rasters / "soilgrids2_global_10m/phh2o_0-5cm_mean.tiff"
    stack = create_stack(tmp_path / "stack", degrees, homolosine, resolution=0.5)
    difference = np.abs(read_full_layer(stack, "ph") - read_full_layer(stack, "phh2o"))
    assert np.isfinite(difference).sum() > 0.97 * stack.read_land_mask(stack.grid.full_window).sum()
    assert np.nanquantile(difference, 0.99) < 5  # Half a unit of pH: their depths differ.


def align_with_printed_fixes(directory, output_directory, *options):
    """Save the recipe that the first error prints, and append the lines of later errors."""
    recipe, result = (
        output_directory.with_suffix(".toml"),
        run_command("align", directory, *options, "--out", output_directory),
    )
    for _ in range(2):
        if result.exit_code:
            with recipe.open("a") as file:
                file.write(result.stderr[result.stderr.index("\n[[") :])
            result = run_command("align", "--recipe", recipe, *options, "--out", output_directory)
    assert result.exit_code == 0, result.output
    return Stack(output_directory)


def read_documented_values(directory):
    """Return the coordinates that a SOURCE.md gives, and each file's value there."""
    text = (directory / "SOURCE.md").read_text()
    coordinates = re.search(r"\((-?[\d.]+), (-?[\d.]+)\) \|", text).groups()
    rows = re.findall(r"^\| (\S+) \| \d+ x .* \| (\S+) \|$", text, re.MULTILINE)
    return [*map(float, coordinates)], {name: float(value) for name, value in rows}


def convert_units(directory, name, stored):
    """Convert a stored value from the units that the directory's SOURCE.md gives."""
    number = int(name[4:]) if name.startswith("bio_") else 0
    if directory == "awkward_chelsa_packed":
        return (
            10 * stored
            if number == 3
            else stored / 10 - 273.15 * (number in (1, 5, 6, 8, 9, 10, 11))
        )
    is_old = directory.startswith(("awkward_asc", "awkward_worldclim14", "europe_stack"))
    return stored / 10 if is_old and number in {*range(1, 12)} - {3} else stored


@pytest.mark.parametrize(
    ("directory", "layer_count"),
    [
        ("awkward_asc_no_crs", 19),
        ("awkward_chelsa_packed", 19),
        ("awkward_netcdf_0_360", 1),
        ("awkward_worldclim14_bil", 1),
        ("cmip6_brazil_10m_4band", 4),
        ("cmip6_europe_1deg", 19),
        ("europe_stack_with_footprint_10m", 31),
        ("soilgrids2017_250m_lombardy", 5),
        ("soilgrids2017_bdticm_global", 1),
        ("soilgrids2_global_10m", 3),
        ("soilgrids2_global_homolosine_20km", 3),
        ("venter_components_europe_1km", 2),
        ("worldclim21_10m", 20),
        ("worldclim_30s_southeast_us", 20),
    ],
)
def test_each_directory_aligns_unchanged_or_with_the_printed_fixes(
    shared, tmp_path, directory, layer_count
):
    path = shared / "data/rasters" / directory
    (lon, lat), documented = read_documented_values(path)
    lon = (lon + 180) % 360 - 180
    stack = align_with_printed_fixes(
        path, tmp_path / "stack", f"--bbox={lon - 3},{lat - 3},{lon + 3},{lat + 3}"
    )
    assert len(stack.layers) == layer_count
    first_bands = {layer.source: name for name, layer in reversed(stack.layers.items())}
    for file, name in first_bands.items():
        expected = convert_units(directory, name, documented[file])
        assert sample_layer(stack, name, lon, lat) == pytest.approx(expected, rel=1e-4, abs=1e-3), (
            file
        )


def test_the_printed_fixes_rescale_every_band_of_a_stack_in_tenths(shared, tmp_path):
    directory = shared / "data/rasters/europe_stack_with_footprint_10m"
    stack = align_with_printed_fixes(directory, tmp_path / "stack")
    assert sample_layer(stack, "bio_4", 2.35, 48.85) == pytest.approx(569.8)
    assert "hfp2009" not in stack.layers


@pytest.fixture(scope="module")
def americas(shared, tmp_path_factory):
    layers = (shared / f"data/rasters/worldclim21_10m/wc2.1_10m_bio_{n}.tif" for n in (1, 12, 15))
    return create_stack(
        tmp_path_factory.mktemp("real") / "americas", *layers, bbox="-125,5,-70,50"
    ).path


QUICK_TRAINING = "--encoder=resnet", "--epochs=1"


def test_gbifs_simple_download_trains_and_its_rejected_records_are_counted(
    shared, americas, tmp_path
):
    path = shared / "data/plots/gbif/simple_viperidae_costa_rica.csv"
    command = (
        "train",
        "--occurrences",
        path,
        "--stack",
        americas,
        *QUICK_TRAINING,
        "--overwrite",
        "--out",
        tmp_path / "m",
    )
    output = assert_command_succeeds(*command)
    assert "  528: duplicates" in output
    assert "  187: no species name" in output
    records = pd.read_csv(path, sep="\t", quoting=3)
    assert (
        f"  {(records.coordinateUncertaintyInMeters > 18_533).sum()}: coordinates less certain"
        in output
    )
    output = assert_command_succeeds(
        *command, "--rank=genus", "--years=2000-", "--basis=HumanObservation"
    )
    assert f"  {(~(records.year >= 2000)).sum()}: of another year" in output
    assert "  684: of another basis" in output
    assert {species.name for species in Model(tmp_path / "m").card.species} <= {*records.genus}


def test_a_darwin_core_archive_trains(shared, americas, tmp_path):
    with zipfile.ZipFile(tmp_path / "gbif.zip", "w") as archive:
        for name in "verbatim.txt", "occurrence.txt":
            archive.write(shared / "data/plots/gbif/dwca_vaccinium_occurrence.txt", name)
    assert_command_succeeds(
        "train",
        "--occurrences",
        tmp_path / "gbif.zip",
        "--stack",
        americas,
        *QUICK_TRAINING,
        "--out",
        tmp_path / "m",
    )
    assert [species.name for species in Model(tmp_path / "m").card.species] == [
        "Vaccinium darrowii"
    ]


def test_splotopens_files_are_read_unchanged_but_the_sample_is_too_small(shared, europe, tmp_path):
    plots, occurrences = sorted((shared / "data/plots/splotopen").glob("sPlot*"), reverse=True)
    result = run_command(
        "train",
        "--plots",
        plots,
        "--occurrences",
        occurrences,
        "--stack",
        europe,
        "--out",
        tmp_path / "m",
    )
    assert "Plots: 95,104 read" in result.stdout
    assert "No species has 20 presences" in result.stderr


def test_nceas_trains_with_column_options_and_is_evaluated_on_its_wide_tables(shared, tmp_path):
    directory, columns = shared / "data/plots/nceas", "sabio1,sabio4,sabio12,sabio15"
    tables = (
        "--occurrences",
        directory / "SAtrain_po.csv",
        "--background",
        directory / "SAtrain_bg.csv",
    )
    assert_command_succeeds(
        "train", *tables, "--covariates", columns, *QUICK_TRAINING, "--out", tmp_path / "m"
    )
    tables = "--plots", directory / "SAtest_env.csv", "--occurrences", directory / "SAtest_pa.csv"
    output = assert_command_succeeds(
        "evaluate", "--model", tmp_path / "m", *tables, "--no-explain", "--out", tmp_path / "r"
    )
    assert "a column for each of 30 species" in output


def test_a_truncated_download_is_rejected(shared, tmp_path):
    path = shared / "data/rasters/awkward_truncated_download/ac_ssp126_10_2030.tif"
    with pytest.raises(MaskSDMError, match="truncated"):
        create_stack(tmp_path / "stack", path)
    assert not list(tmp_path.iterdir())
