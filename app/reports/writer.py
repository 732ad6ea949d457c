"""Writing of the report directory: an HTML page and CSV tables."""

import base64
import math
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from masksdm.app.config import VERSION
from masksdm.app.evaluation import comparison
from masksdm.app.evaluation.evaluate import Evaluation
from masksdm.app.inputs.tables.writer import write_table
from masksdm.app.reports import maps, plots, summary
from masksdm.app.reports.explanations import Explanations, select_shown_species
from masksdm.app.reports.tables import build_tables
from masksdm.common import ArtifactFormat
from masksdm.model.statistics.calibration import MIN_PRESENCES

REPORT_FORMAT = ArtifactFormat("report", version=1)
PAGE_FILE = "report.html"
# The page marks an AUC from fewer test presences as unreliable.
MIN_RELIABLE_PRESENCES = 10


def write_report(
    evaluations: Sequence[Evaluation],
    explanations: Sequence[Explanations],
    species_names: Sequence[str],
    output_directory: Path,
    *,
    overwrite: bool = False,
) -> None:
    """Write `PAGE_FILE` and the CSV files atomically.

    Args:
        evaluations: One for each species set.
        explanations: One for each of `evaluations`.
        species_names: The species to draw error maps for. Empty selects the most common.
        output_directory: The report directory to create.
        overwrite: Whether to replace an existing report.
    """
    model = evaluations[0].dataset.scorer.model
    content = {
        "model": model.name,
        "model_fingerprint": model.fingerprint,
        "plots": evaluations[0].dataset.description,
    }
    page = (
        create_environment()
        .get_template(PAGE_FILE)
        .render(
            model=model,
            parts=[*zip(evaluations, explanations, strict=True)],
            species_names=species_names,
        )
    )
    with REPORT_FORMAT.write_directory(output_directory, content, overwrite=overwrite) as directory:
        (directory / PAGE_FILE).write_text(page, encoding="utf-8")
        for file_name, (header, *rows) in build_tables(evaluations, explanations).items():
            with (directory / file_name).open("w", encoding="utf-8", newline="") as file:
                write_table(file, header, rows)


def create_environment() -> jinja2.Environment:
    """Return the templates, with the functions that the macros of sections.html call."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        format_auc=lambda auc: "" if math.isnan(auc) else f"{100 * auc:.1f}",
        format_count=lambda count: f"{count:,}",
        format_estimate=summary.format_estimate,
        to_data_url=lambda figure: (
            f"data:image/png;base64,{base64.b64encode(plots.render_png(figure)).decode()}"
        ),
    )
    environment.globals.update(
        comparison=comparison,
        maps=maps,
        np=np,
        plots=plots,
        summary=summary,
        select_shown_species=select_shown_species,
        min_presences=MIN_PRESENCES,
        min_reliable_presences=MIN_RELIABLE_PRESENCES,
        version=VERSION,
    )
    return environment
