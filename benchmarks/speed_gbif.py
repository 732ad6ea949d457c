"""Reading and cleaning of a GBIF download."""

import sys
import zipfile

import numpy as np

from measurement import print_table_header, print_table_row
from processes import measure_process

UNUSED_COLUMN_COUNT = 41
HEADER = [
    *("gbifID", "species", "genus", "decimalLongitude", "decimalLatitude"),
    *("coordinateUncertaintyInMeters", "year", "basisOfRecord", "occurrenceStatus"),
    *(f"other{index}" for index in range(UNUSED_COLUMN_COUNT)),
]
READ_SCRIPT = """
import sys
from pathlib import Path
from masksdm.app.inference.features import FeatureSource
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.records import read_records
from masksdm.rasters.stack import Stack
records_path, stack_directory = map(Path, sys.argv[1:])
read_records(SurveyOptions(occurrences=records_path), FeatureSource(Stack(stack_directory)), print)
"""


def measure_gbif_reading(workload, row_counts=(1000, 100_000, 1_000_000)):
    """Measure a process that reads generated downloads into training arrays."""
    print_table_header(
        "Reading a zipped GBIF download of 50 columns", "Rows", "Seconds", "Peak memory, MB"
    )
    path = workload.directory / "gbif.zip"
    for row_count in row_counts:
        _write_download(path, *workload.sample_coordinates(row_count))
        usage = measure_process(sys.executable, "-c", READ_SCRIPT, path, workload.stack.path)
        print_table_row(f"{row_count:,}", f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}")


def _write_download(path, longitudes, latitudes):
    attributes = np.random.default_rng(0).integers([20, 1200, 70], size=(len(longitudes), 3))
    records = zip(longitudes, latitudes, *attributes.T, strict=True)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("gbif.csv", "w") as file,
    ):
        file.write("\t".join(HEADER).encode())
        for index, (lon, lat, species, uncertainty, age) in enumerate(records):
            line = f"\n{index}\tAbies s{species}\tAbies\t{lon:.6f}\t{lat:.6f}\t{uncertainty}"
            line += f"\t{2020 - age}\tHUMAN_OBSERVATION\tPRESENT"
            # GBIF doesn't quote its fields, so real downloads have unbalanced quotation marks too.
            file.write((line + f'\tat "{index}' * UNUSED_COLUMN_COUNT).encode())
