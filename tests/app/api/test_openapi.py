import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import MASKSDM, open_map

# The fields of each schema and the parameters of each operation in the first release.
RELEASED_NAMES = json.loads(Path(__file__).with_name("released_openapi_names.json").read_text())


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


def test_released_schemas_keep_their_names_and_fields(document):
    for name, fields in RELEASED_NAMES["schemas"].items():
        assert {*fields} <= {*document["components"]["schemas"][name].get("properties", {})}, name


def test_released_operations_keep_their_ids_and_parameters(document):
    parameters = {
        operation["operationId"]: {item["name"] for item in operation.get("parameters", [])}
        for operations in document["paths"].values()
        for operation in operations.values()
    }
    for operation_id, expected in RELEASED_NAMES["operations"].items():
        assert {*expected} <= parameters[operation_id], operation_id


def test_every_schema_reference_resolves(document):
    references = re.findall(r"#/components/schemas/([^\"]+)", json.dumps(document))
    assert {*references} == {*document["components"]["schemas"]}


def test_point_examples_get_scores(client, document):
    bodies = document["paths"]["/v1/points"]["post"]["requestBody"]["content"]
    assert len(bodies) == 3
    for media_type, content in bodies.items():
        body = content["example"] if media_type == "text/csv" else json.dumps(content["example"])
        headers = {"content-type": media_type, "accept": "application/json"}
        [result] = client.post("/v1/points", content=body, headers=headers).json()["results"]
        assert result["reason"] is None


def test_map_examples_cover_land(client, document):
    route = document["paths"]["/v1/map"]
    parameters = route["get"]["parameters"]
    query = {item["name"]: item["example"] for item in parameters if "example" in item}
    body = route["post"]["requestBody"]["content"]["application/json"]["example"]
    for response in client.get("/v1/map", params=query), client.post("/v1/map", json=body):
        with open_map(response) as raster:
            assert np.isfinite(raster.read()).any()


def test_docs_page_loads_nothing_from_another_host(client):
    page = client.get("/docs").text
    assert "swagger-ui" in page
    assert "https://" not in page


def test_schemathesis_finds_no_server_error_or_undocumented_response(server_url, tmp_path):
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance"
    )
    options = "--checks", checks, "--phases=examples,fuzzing", "--max-examples=10", "--seed=1"
    command = [MASKSDM.with_name("st"), "run", f"{server_url}/openapi.json", *options]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
