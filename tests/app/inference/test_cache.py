import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import SPECIES, create_client, create_stack, get_map, open_map
from masksdm.app.inference.cache import Cache, CacheBudget
from masksdm.app.inference.scorer import Scorer
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.engine import Engine
from masksdm.rasters.stack import Stack

BBOX = [-26.5, -35.5, -25.5, -34.5]


def create_triangle(apex_lon):
    ring = [BBOX[:2], [BBOX[2], BBOX[1]], [apex_lon, BBOX[3]], BBOX[:2]]
    return {"type": "Polygon", "coordinates": [ring]}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 30_000))))
def test_the_cache_never_exceeds_its_size(keys):
    cache = Cache(20_000)
    for value, size in keys:
        expected = np.full(size, value, np.uint8)
        [array] = CacheBudget(cache).get_or_compute((value, size), lambda entry=(expected,): entry)
        np.testing.assert_array_equal(array, expected)
        assert cache.byte_count <= 20_000


def test_a_map_larger_than_the_cache_keeps_its_first_tiles_and_those_of_another_map():
    cache = Cache(1_000_000)

    def list_computed_tiles(map_name, tile_count):
        budget, computed = CacheBudget(cache), []
        for tile in range(tile_count):
            budget.get_or_compute(
                (map_name, tile), lambda tile=tile: computed.append(tile) or (np.zeros(12_000),)
            )
        return computed

    list_computed_tiles("small", 2)
    list_computed_tiles("large", 30)
    assert list_computed_tiles("large", 30) == list(range(8, 30))
    assert list_computed_tiles("small", 2) == []


def test_concurrent_requests_for_one_entry_compute_it_once():
    cache, barrier, calls = Cache(10**6), threading.Barrier(4), []

    def compute_entry():
        calls.append(threading.Event().wait(0.05))
        return (np.zeros(3),)

    def request_entry(_):
        barrier.wait()
        return CacheBudget(cache).get_or_compute("key", compute_entry)

    with ThreadPoolExecutor(4) as executor:
        assert len({id(entry) for entry in executor.map(request_entry, range(4))}) == 1
    assert len(calls) == 1


def test_features_with_the_same_checksum_do_not_share_embeddings(demo):
    model, features = Model(demo.model), np.float32([[8], [14], [20]])
    expected = Scorer(model, [0], ["bio_1"]).predict(features)
    assert len(np.unique(expected)) == 3
    scorer = Scorer(model, [0], ["bio_1"], cache=CacheBudget(Cache(2**20)))
    np.testing.assert_allclose(scorer.predict(features), expected, atol=1e-6)
    np.testing.assert_allclose(scorer.predict(features[::-1]), expected[::-1], atol=1e-6)


def test_another_species_needs_no_reading_and_no_encoding(demo, client, monkeypatch):
    caching_client = create_client([demo.model], [demo.stack], cache_mb=64)
    expected = get_map(client, species="Virtualis frigida")
    get_map(caching_client)
    monkeypatch.delattr(Engine, "encode")
    monkeypatch.delattr(Stack, "read_layer")
    actual = get_map(caching_client, species="Virtualis frigida")
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_every_option_that_changes_a_map_misses_the_cache(
    demo, ensemble_model_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(get_backend("cpu"), "fast_dtype", torch.bfloat16)
    layers = sorted(path for path in demo.stack.glob("*.tif") if path.stem != "land-mask")
    warmer = [{"path": path, "offset": 0.3 * (path.stem == "bio_1")} for path in layers]
    create_stack(tmp_path / "warmer", *warmer)
    resources = [demo.model, ensemble_model_directory], [demo.stack, tmp_path / "warmer"]
    clients = create_client(*resources), create_client(*resources, cache_mb=64)
    variations = [
        {"precision": "fast"},
        {},
        {"model": "ensemble"},
        {"stack": "warmer"},
        {"variables": ["bio_1"]},
        {"variables": ["bio_12"]},
        {"bbox": [-26, -35.5, -25, -34.5]},
        {"polygon": create_triangle(BBOX[0])},
        {"polygon": create_triangle(BBOX[2])},
    ]
    distinct_maps = set()
    for options in variations:
        body = {"species": [SPECIES], "bbox": BBOX} | options
        expected, actual = (open_map(c.post("/v1/map", json=body)).read(1) for c in clients)
        np.testing.assert_allclose(actual, expected, atol=1e-6, err_msg=str(options))
        distinct_maps.add(actual.tobytes())
    assert len(distinct_maps) == len(variations)
