"""A product that is added as one file and one registry line, to a copy of the source."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from helpers import INLAND, ROOT, SPECIES, get_point_scores
from masksdm.app.products.product import ProductOptions
from masksdm.app.products.registry import PRODUCTS, collect_option_fields

PRODUCT_MODULE = '''
from pydantic import Field

from masksdm.app.products.product import Product, ProductOptions
from masksdm.rasters.bands import Bands, Quantity


class Power(Product):
    """Suitability raised to a power."""

    class Options(ProductOptions):
        power_exponent: int = Field(2, ge=1, description="The exponent.")

    def describe_bands(self, scorer):
        return Bands([Quantity("power", "a power of suitability")], scorer.species_names)

    def compute(self, scorer, features):
        return scorer.compute_scores(features) ** self.options.power_exponent
'''
CLIENT_SCRIPT = """
import json, sys
import rasterio
from helpers import *
from masksdm.app.notebook import Predictor

model, stack = map(Path, sys.argv[1:])
bbox = f"{INLAND['lon'] - 0.001},{INLAND['lat'] - 0.001},{INLAND['lon']},{INLAND['lat']}"
options = {"product": "power", "power_exponent": 3}
assert_command_succeeds(
    *("map", "--model", model, "--stack", stack, "--species", SPECIES, "--bbox", bbox),
    *("--product=power", "--power-exponent=3", "--out=map.tif"),
)
with create_client([model], [stack]) as client, rasterio.open("map.tif") as raster:
    results = {
        "values": [
            raster.read().item(),
            get_map(client, bbox=bbox, **options).item(),
            get_point_scores(client, [INLAND], **options)[0],
            get_job_result(client, submit_job(client, bbox=bbox, **options)).item(),
            Predictor(model, stack).map(SPECIES, bbox=bbox, **options).item(),
        ],
        "default_value": get_point_scores(client, [INLAND], product="power")[0],
        "tags": raster.tags(),
        "help": assert_command_succeeds("map", "--help"),
        "parameters": client.get("/openapi.json").json()["paths"]["/v1/map"]["get"]["parameters"],
        "products": client.get("/v1/products").json()["products"],
    }
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def results(demo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "app", directory / "masksdm/app")
    (directory / "masksdm/app/products/power.py").write_text(PRODUCT_MODULE)
    registry = directory / "masksdm/app/products/registry.py"
    registry.write_text(
        registry.read_text().replace('"range":', '"power": "power:Power",\n"range":', 1)
    )
    search_path = [directory, ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    output = subprocess.check_output(
        [sys.executable, "-c", CLIENT_SCRIPT, demo.model, demo.stack],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search_path))},
    )
    return json.loads(output)


def test_a_new_product_and_its_option_work_by_command_rest_job_and_python(results, client):
    [suitability] = get_point_scores(client, [INLAND], species=[SPECIES])
    np.testing.assert_allclose(results["values"], [suitability**3] * 5, rtol=1e-4)
    assert results["default_value"] == pytest.approx(suitability**2, rel=1e-4)
    assert (results["tags"]["product"], results["tags"]["power_exponent"]) == ("power", "3")


def test_a_new_product_is_described_in_help_openapi_and_the_viewers_metadata(results):
    assert "--power-exponent" in results["help"]
    assert "Suitability raised to a power." in results["help"]
    schemas = {parameter["name"]: parameter["schema"] for parameter in results["parameters"]}
    assert "power" in schemas["product"]["enum"]
    assert schemas["power_exponent"]["description"] == "The exponent. For power. Default: 2."
    [power] = [product for product in results["products"] if product["name"] == "power"]
    assert power["options"]["power_exponent"]["default"] == 2


def test_a_product_cannot_change_the_option_of_another():
    class Clipped(PRODUCTS["suitability"]):
        class Options(ProductOptions):
            threshold: float = 0.5

    with pytest.raises(TypeError, match="Clipped redeclares the option 'threshold'"):
        collect_option_fields([*PRODUCTS.values(), Clipped])
