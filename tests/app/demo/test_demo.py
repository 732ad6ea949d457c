import subprocess

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from helpers import MASKSDM, create_client, get_bands, run_server
from masksdm.app.demo.build import ensure_demo
from masksdm.app.demo.world import (
    CLIMATE_GRID,
    NICHES,
    compute_environment,
    compute_presence_probability,
)
from masksdm.model.checkpoint import Model


@pytest.fixture(scope="module")
def trained_demo(tmp_path_factory):
    """The demo as a first start builds it. The `demo` fixture has a stored model instead."""
    return ensure_demo(tmp_path_factory.mktemp("state") / "demo")


@pytest.fixture(scope="module")
def model(trained_demo):
    return Model(trained_demo.model)


@pytest.fixture(scope="module")
def environment():
    rows, columns = np.indices((CLIMATE_GRID.height, CLIMATE_GRID.width))
    return compute_environment(*CLIMATE_GRID.get_cell_centres(rows, columns))


@pytest.fixture(scope="module")
def maps(trained_demo):
    """The map of each species, by selected variables and then by species."""
    client = create_client([trained_demo.model], [trained_demo.stack])
    return {
        variables: get_bands(client, species=list(NICHES), variables=variables)[0]
        for variables in ("all", "bio_15", "built2009")
    }


@pytest.mark.parametrize("species", NICHES)
def test_a_map_recovers_the_true_habitat_only_from_relevant_variables(maps, environment, species):
    is_land = ~np.isnan(environment["bio_1"])
    is_habitat = compute_presence_probability(species, environment)[is_land] > 0.45
    irrelevant_variable = "bio_15" if species == "Virtualis urbana" else "built2009"
    assert roc_auc_score(is_habitat, maps["all"][species][is_land]) > 0.97
    assert roc_auc_score(is_habitat, maps[irrelevant_variable][species][is_land]) < 0.7


@pytest.mark.parametrize("species", [name for name, niche in NICHES.items() if len(niche) == 1])
def test_the_response_to_the_niche_variable_peaks_near_its_optimum(model, environment, species):
    ((name, (optimum, tolerance)),) = NICHES[species].items()
    values = np.linspace(*np.nanpercentile(environment[name], [1, 99]), 100, dtype=np.float32)
    column, species_index = (
        list(model.variables).index(name),
        model.species_indices[species.lower()],
    )
    scores = model.engine.predict(values[:, None], [column], [species_index])
    assert values[scores.argmax()] == pytest.approx(optimum, abs=tolerance)


def test_a_later_start_reuses_the_demo_and_its_printed_requests_succeed(trained_demo, tmp_path):
    command = [MASKSDM, "demo", "--state", trained_demo.model.parents[1], "--port", 0]
    with run_server(command, "Use them as examples") as (_, output):
        assert "INVENTED" in output
        assert "Epoch" not in output
        requests = output.split("\n\n")[1].replace("curl", "curl --fail --silent")
        subprocess.run(["sh", "-ec", requests], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("*.tif"))) == 3
