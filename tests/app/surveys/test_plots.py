"""Surveyed plots, in the table layouts that users have."""

import numpy as np
import pandas as pd
import pytest

from masksdm.app.inference.features import FeatureSource
from masksdm.app.progress import ignore_message
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.plots import read_plots
from masksdm.common import MaskSDMError
from masksdm.rasters.stack import Stack

PLOT_COUNT = 400


@pytest.fixture
def plots(demo):
    return pd.read_csv(demo.inputs / "plots.csv", nrows=PLOT_COUNT)


@pytest.fixture
def occurrences(demo, plots):
    table = pd.read_csv(demo.inputs / "occurrences.csv")
    return table[table.plot_id.isin(plots.plot_id)].reset_index(drop=True)


@pytest.fixture
def presence_table(plots, occurrences):
    """A wide table of 0 and 1, in the order of `plots`."""
    table = pd.crosstab(occurrences.plot_id, occurrences.species)
    return table.reindex(plots.plot_id, fill_value=0)


@pytest.fixture
def read_files(demo):
    def read_observations(plots_path, occurrences_path, on_message=ignore_message, **options):
        options = {
            "plots": plots_path,
            "occurrences": occurrences_path,
            "min_presences": 1,
        } | options
        feature_source = FeatureSource(Stack(demo.stack))
        return read_plots(plots_path, SurveyOptions(**options), feature_source, on_message)

    return read_observations


@pytest.fixture
def read_tables(read_files, tmp_path):
    def read_observations(plots, occurrences, *, row_names=False, **options):
        plots.to_csv(tmp_path / "plots.csv", index=row_names)
        occurrences.to_csv(tmp_path / "occurrences.csv", index=row_names)
        return read_files(tmp_path / "plots.csv", tmp_path / "occurrences.csv", **options)

    return read_observations


def assert_presences_equal(observations, presence_table):
    actual = [(species.name, species.presences) for species in observations.species]
    assert actual == list(presence_table.sum().items())
    np.testing.assert_array_equal(observations.presences, presence_table)


def replace_plot_ids(tables, new_ids):
    ids = dict(zip(tables[0].plot_id, new_ids, strict=True))
    return [table.assign(plot_id=table.plot_id.map(ids)) for table in tables]


@pytest.mark.parametrize("layout", ["zeros", "dots", "cover", "row names", "one file"])
def test_a_wide_table_is_read_in_each_layout(plots, presence_table, read_files, tmp_path, layout):
    table = {
        "zeros": presence_table[::-1].assign(
            grazed=presence_table.iloc[:, 0], Stratum=["a", ""] * (PLOT_COUNT // 2)
        ),
        "dots": presence_table.replace({0: "."}),
        "cover": presence_table.replace({0: None, 1: "2a"}).assign(observer="north team"),
        "row names": presence_table.rename_axis(None),
        "one file": presence_table.join(plots.set_index("plot_id")).assign(area=25),
    }[layout]
    wide_path, plots_path = tmp_path / "wide.csv", tmp_path / "plots.csv"
    table.to_csv(wide_path, index=layout != "one file")
    plots.to_csv(plots_path, index=False)
    observations = read_files(wide_path if layout == "one file" else plots_path, wide_path)
    assert_presences_equal(observations, presence_table)


def test_an_empty_cell_in_a_wide_table_with_zeros_is_rejected(demo, read_files, tmp_path):
    (tmp_path / "wide.csv").write_text("plot,Abies alba,Acer\na,<1,0\nb,5%,0\nc,NA,1\n")
    with pytest.raises(MaskSDMError, match="line 4: Abies alba is 'NA'"):
        read_files(demo.inputs / "plots.csv", tmp_path / "wide.csv")


def test_one_workbook_can_hold_the_plots_and_a_wide_sheet(
    plots, presence_table, read_files, tmp_path
):
    path = tmp_path / "survey.xlsx"
    with pd.ExcelWriter(path) as workbook:
        presence_table.to_excel(workbook, sheet_name="Species")
        plots.to_excel(workbook, sheet_name="Plots", index=False)
    assert_presences_equal(read_files(path, path), presence_table)


def test_one_long_table_can_hold_the_plots_unless_their_coordinates_conflict(
    plots, occurrences, presence_table, read_tables
):
    table = plots.merge(occurrences, how="left")
    assert_presences_equal(read_tables(table, table), presence_table)
    table.loc[table.plot_id.duplicated().idxmax(), "latitude"] += 0.1
    with pytest.raises(MaskSDMError, match="each plot needs one row"):
        read_tables(table, table)


@pytest.mark.parametrize("row_names", [True, False])
@pytest.mark.parametrize("occurrence_key", ["releve", "plot_id"])
def test_row_numbers_are_never_used_as_plot_ids(
    plots, occurrences, presence_table, read_tables, row_names, occurrence_key
):
    plots, occurrences = replace_plot_ids([plots, occurrences], reversed(range(PLOT_COUNT)))
    plots = plots.rename(columns={"plot_id": "releve"})
    occurrences = occurrences.rename(columns={"plot_id": occurrence_key})
    if not row_names:
        plots, occurrences = plots.assign(id=plots.index), occurrences.assign(id=occurrences.index)
    with pytest.raises(MaskSDMError, match="--id-column"):
        read_tables(plots, occurrences, row_names=row_names)
    observations = read_tables(plots, occurrences, row_names=row_names, id_column=["releve"])
    assert_presences_equal(observations, presence_table)


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_row_numbers_are_rejected_when_only_the_plot_tables_id_is_named(
    plots, occurrences, presence_table, read_tables, layout
):
    table = presence_table[::-1].reset_index() if layout == "wide" else occurrences
    plots, table = replace_plot_ids([plots, table], range(PLOT_COUNT))
    table = table.rename(columns={"plot_id": "releve"})
    with pytest.raises(MaskSDMError, match="may hold row numbers"):
        read_tables(plots, table, row_names=True, id_column=["plot_id"])
    observations = read_tables(plots, table, row_names=True, id_column=["plot_id,releve"])
    assert_presences_equal(observations, presence_table)


def test_an_occurrence_without_a_plot_id_is_rejected(plots, occurrences, read_tables):
    occurrences["plot_id"] = occurrences.plot_id.mask(occurrences.plot_id.duplicated())
    with pytest.raises(MaskSDMError, match="Repeat the id on every row"):
        read_tables(plots, occurrences)


def test_genus_and_epithet_columns_are_combined(plots, occurrences, presence_table, read_tables):
    # Two genera then share the epithet exigens.
    renamed = {"Virtualis urbana": "Exigens exigens"}
    names = occurrences.species.replace(renamed).str.extract("(?P<genus>.*) (?P<species>.*)")
    expected = presence_table.rename(columns=renamed).sort_index(axis=1)
    assert_presences_equal(read_tables(plots, occurrences.assign(**names)), expected)


def test_row_order_duplicates_spellings_and_listed_absences_do_not_affect_presences(
    plots, occurrences, presence_table, read_tables
):
    respelled = occurrences[:40].assign(
        species=occurrences.species.str.upper().str.replace(" ", "_")
    )
    presences = pd.concat([occurrences, respelled]).assign(Present=1)
    absences = pd.DataFrame({"plot_id": plots.plot_id, "species": "Virtualis urbana", "Present": 0})
    table = pd.concat([absences, presences]).sample(frac=1, random_state=0)
    assert_presences_equal(read_tables(plots, table), presence_table)


@pytest.mark.parametrize(
    ("column", "options"),
    [("occ", {}), ("Relative cover", {}), ("seen", {"presence_column": "Seen"})],
)
def test_zeros_in_a_status_column_are_absences_and_empty_cells_are_rejected(
    plots, presence_table, read_tables, column, options
):
    table = presence_table.stack().rename(column).reset_index()
    assert_presences_equal(read_tables(plots, table, **options), presence_table)
    with pytest.raises(MaskSDMError, match="--presence-column none"):
        read_tables(plots, table.replace(0, np.nan), **options)


@pytest.mark.parametrize(
    ("present", "absent"), [(1, 0), ("P", "A"), ("T", "F"), ("present", "not found"), ("2a", "0")]
)
def test_an_unrecognised_status_column_is_rejected_until_it_is_named(
    plots, presence_table, read_tables, present, absent
):
    table = presence_table.stack().map({1: present, 0: absent}).rename("status").reset_index()
    with pytest.raises(MaskSDMError, match="add --presence-column 'status'"):
        read_tables(plots, table)
    assert_presences_equal(read_tables(plots, table, presence_column="status"), presence_table)


def test_a_count_column_with_one_zero_and_one_empty_cell_is_detected(
    plots, occurrences, read_tables
):
    occurrences["stems"] = [0, None, *[3] * (len(occurrences) - 2)]
    with pytest.raises(MaskSDMError, match="--presence-column 'stems'"):
        read_tables(plots, occurrences)


def test_dropped_plots_occurrences_and_species_are_counted_by_reason(
    plots, occurrences, read_tables
):
    plots.loc[0:1, "longitude"] = np.nan
    plots.loc[2:4, "longitude"] = 6.6
    plots.loc[5, ["longitude", "latitude"]] = -29.99, -32.01
    occurrences.loc[len(occurrences)] = "elsewhere", "Virtualis urbana"
    occurrences.loc[len(occurrences)] = "invented-9", "Virtualis rara"
    messages = []
    observations = read_tables(plots, occurrences, min_presences=5, on_message=messages.append)
    assert len(observations.values) == PLOT_COUNT - 6
    for expected in (
        "Dropped 2: no coordinates",
        "Dropped 3: off the stack",
        "Dropped 1: outside the land mask",
        "Dropped 1 occurrences: their plot is not in plots.csv (elsewhere)",
        "plots have no row in occurrences.csv",
        "Species: 7 read, 6 with 5 or more",
    ):
        assert expected in "\n".join(messages)


def test_covariates_are_read_from_the_table_and_override_layers(plots, occurrences, read_tables):
    plots["Tree cover"] = np.where(plots.index % 5, plots.index, np.nan)
    plots["Elevation"] = plots.index
    observations = read_tables(plots, occurrences, covariates=["tree_cover,ELEVATION"])
    names = [variable.name for variable in observations.variables]
    values = pd.DataFrame(observations.values, columns=names)
    np.testing.assert_array_equal(values.tree_cover, plots["Tree cover"])
    np.testing.assert_array_equal(values.elevation, plots["Elevation"])
    assert observations.variables[-1].group == "metadata"


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"plot_id": "same"}, {}, "line 3: plot_id is 'same'"),
        ({"plot_id": lambda plots: plots.plot_id.str.upper()}, {}, "the same way in both"),
        ({"plot_id": lambda plots: plots.index}, {}, "no presence in any plot"),
        ({"longitude": -35, "latitude": -26}, {}, "swapped"),
        ({"fold": "holdout"}, {"split_column": "fold"}, "must be train, valid"),
        ({"canopy": -9999}, {"covariates": ["canopy"]}, "canopy is '-9999'"),
        ({"slope": 120}, {"covariates": ["slope"]}, "degrees"),
        ({}, {"covariates": ["depth"]}, "no column called depth"),
        ({}, {"min_presences": 1000}, "Lower --min-presences"),
    ],
)
def test_invalid_surveys_are_rejected(plots, occurrences, read_tables, columns, options, message):
    with pytest.raises(MaskSDMError, match=message):
        read_tables(plots.assign(**columns), occurrences, **options)
