"""The page and the tables that `masksdm evaluate` writes."""

import re
import shutil

import pandas as pd
import pytest

from helpers import SPECIES, assert_command_fails, assert_command_succeeds
from masksdm.model.checkpoint import Model


@pytest.fixture(scope="module")
def report_directory(demo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluation")
    model_directory = shutil.copytree(demo.model, directory / "<b>model")
    assert_command_succeeds(
        *("evaluate", "--model", model_directory, "--variables", "bio_1,phh2o"),
        *("--out", directory / "report"),
    )
    return directory / "report"


def test_mean_aucs_equal_those_that_training_recorded(demo, report_directory):
    subsets = pd.read_csv(report_directory / "subsets.csv", index_col="subset")
    for group, auc in Model(demo.model).card.training["test_auc"]["surveyed absences"].items():
        assert subsets.mean_auc[group] == pytest.approx(auc, abs=1e-6)
    page = (report_directory / "report.html").read_text()
    assert f"<th>{100 * subsets.mean_auc['bio_1']:.1f}" in page


def test_the_tables_have_cumulative_and_requested_subsets(report_directory):
    subsets = pd.read_csv(report_directory / "subsets.csv", index_col="subset")
    assert subsets.variables["worldclim + soilgrids"] == "bio_1 bio_4 bio_12 bio_15 phh2o soc"
    aucs = pd.read_csv(report_directory / "species.csv", index_col="species").loc[SPECIES]
    assert aucs["bio_1 + phh2o"] > 0.9 > aucs["bio_1"]


def test_each_row_of_importance_sums_to_its_auc_minus_one_half(report_directory):
    importance = pd.read_csv(report_directory / "importance.csv", index_col="species")
    aucs = pd.read_csv(report_directory / "species.csv", index_col="species")["all"]
    totals = importance.drop(columns="auc").sum(axis=1)
    assert totals.to_dict() == pytest.approx((aucs - 0.5).to_dict(), abs=1e-4)


def test_the_page_embeds_its_figures_and_escapes_names(report_directory):
    page = (report_directory / "report.html").read_text()
    url_prefixes = [url[:14] for url in re.findall(r'(?:src|href)="(.*?)"', page)]
    # Two error maps, regions, calibration, AUC, importance, six species' curves, and the splits.
    assert url_prefixes == ["data:image/png"] * 13
    assert "&lt;b&gt;model" in page
    assert "<b>" not in page


def test_an_existing_report_is_not_replaced_without_overwrite(demo, report_directory):
    error = assert_command_fails("evaluate", "--model", demo.model, "--out", report_directory)
    assert "--overwrite" in error
