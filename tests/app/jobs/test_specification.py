"""The stored JSON of a job."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from helpers import ROOT, SPECIES
from masksdm.app.inference.resources import PathRegistry
from masksdm.app.jobs.specification import InputChangedError, JobSpecification
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.request import AreaRequest
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack

SAMPLES = ROOT / "tests/formats/version-1"
# Registers a product with options of each type, then prints them after a round trip through JSON.
NEW_PRODUCT_SCRIPT = """
import sys
from pathlib import Path
from pydantic import Field
from masksdm.app.products import registry
from masksdm.app.products.product import ProductOptions, StackName

class Contrast(registry.PRODUCTS["suitability"]):
    class Options(ProductOptions):
        exponent: float = Field(1, description="A number.")
        is_clipped: bool = Field(True, description="A flag.")
        weights: list[int] = Field([], description="A list.")
        reference: StackName = Field(description="A stack.")

    def select_stacks(self, stacks, get_stack):
        return [*stacks, get_stack(self.options.reference)]

registry.PRODUCTS["contrast"] = Contrast
registry.OPTION_FIELDS.update(Contrast.Options.model_fields)

from masksdm.app.inference.resources import PathRegistry
from masksdm.app.jobs.specification import JobSpecification
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.request import AreaRequest
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack

samples = Path(sys.argv[1])
request = AreaRequest.from_options(
    species="Virtualis exigens", product="contrast", stack=samples / "scenario",
    exponent=0, is_clipped=False, weights=[2, 3], reference=samples / "stack",
)
map_plan = plan_map(request, PathRegistry([model := Model(samples / "model")]))
text = JobSpecification.from_map_plan(map_plan).model_dump_json()
plan = JobSpecification.model_validate_json(text).create_map_plan(
    lambda reference: model, lambda reference: Stack(samples / reference.name)
).plan
print(text)
print(plan.product.options.model_dump_json())
print(*(stack.name for stack in plan.stacks))
"""


def rebuild_map_plan(specification):
    return specification.create_map_plan(
        lambda reference: Model(SAMPLES / reference.name),
        lambda reference: Stack(SAMPLES / reference.name),
    )


@pytest.fixture
def stored_texts(tmp_path):
    """The specifications that the first release stored: a polygon's map, and a change map."""
    path = shutil.copy(SAMPLES / "state/jobs/jobs.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as database:
        return [text for (text,) in database.execute("SELECT json FROM orders ORDER BY rowid")]


def test_stored_specification_round_trips_to_the_same_text(stored_texts):
    assert len(stored_texts) == 2
    for text in stored_texts:
        map_plan = rebuild_map_plan(JobSpecification.model_validate_json(text))
        assert JobSpecification.from_map_plan(map_plan).model_dump_json() == text


def test_stored_job_extrapolates_and_a_new_one_does_not(stored_texts):
    stored = JobSpecification.model_validate_json(stored_texts[0])
    assert rebuild_map_plan(stored).plan.request.extrapolate
    request = AreaRequest.from_options(species=SPECIES, stack=SAMPLES / "stack")
    map_plan = plan_map(request, PathRegistry([Model(SAMPLES / "model")]))
    text = JobSpecification.from_map_plan(map_plan).model_dump_json()
    assert not rebuild_map_plan(JobSpecification.model_validate_json(text)).plan.request.extrapolate


def test_stacks_given_as_paths_are_stored_by_name_and_fingerprint(stored_texts):
    request = AreaRequest.from_options(
        species=SPECIES,
        product="change",
        stack=SAMPLES / "scenario",
        baseline=SAMPLES / "stack",
        extrapolate=True,
    )
    map_plan = plan_map(request, PathRegistry([Model(SAMPLES / "model")]))
    assert JobSpecification.from_map_plan(map_plan).model_dump_json() == stored_texts[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"name": "model", "fingerprint": "0"}}, "The model 'model' has changed"),
        ({"baseline": {"name": "stack", "fingerprint": "0"}}, "The stack 'stack' has changed"),
        ({"variables": ["bio_1"]}, r"other variables \(bio_12\)"),
    ],
)
def test_specification_with_changed_inputs_is_rejected(stored_texts, changes, message):
    specification = JobSpecification.model_validate(json.loads(stored_texts[1]) | changes)
    with pytest.raises(InputChangedError, match=message):
        rebuild_map_plan(specification)


def test_options_of_a_new_product_round_trip():
    output = subprocess.check_output([sys.executable, "-c", NEW_PRODUCT_SCRIPT, SAMPLES], text=True)
    text, options, stack_names = output.splitlines()
    expected_options = {"exponent": 0, "is_clipped": False, "weights": [2, 3], "reference": "stack"}
    assert (json.loads(options), stack_names) == (expected_options, "scenario stack")
    assert Stack(SAMPLES / "stack").fingerprint in text
