import shutil

import pytest
import torch
from hypothesis import settings

from helpers import ROOT, create_client, skip_unless
from masksdm.app.demo.build import ensure_demo
from masksdm.app.demo.world import generate_inputs
from masksdm.model.inference.backend import get_backend
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.sources.recipe import read_recipe

SAMPLES = ROOT / "tests/samples"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _start_several_engine_threads():
    """The CPU backend gets at least two threads, even where PyTorch is limited to one."""
    torch.set_num_threads(max(2, thread_count := torch.get_num_threads()))
    get_backend("cpu")
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's inputs and stack, with a stored sample of its model in place of training."""
    directory = tmp_path_factory.mktemp("state") / "demo"
    inputs = generate_inputs(directory / "inputs")
    align_stack(read_recipe(inputs.recipe), directory / "invented-island")
    shutil.copytree(SAMPLES / "invented-species", directory / "invented-species")
    return ensure_demo(directory)


@pytest.fixture(scope="session")
def ensemble_model_directory(tmp_path_factory):
    """Three ResNets trained on the west of the demo's island. See `samples/create_samples.py`."""
    return shutil.copytree(SAMPLES / "ensemble", tmp_path_factory.mktemp("models") / "ensemble")


@pytest.fixture(scope="session")
def client(demo):
    return create_client([demo.model], [demo.stack])


@pytest.fixture
def serve(demo):
    """A function that returns a client for the demo's model on the given stacks."""
    return lambda *stacks: create_client([demo.model], stacks)


@pytest.fixture(scope="session")
def shared():
    directory = ROOT.parent / "shared"
    skip_unless(directory.is_dir(), "needs the real rasters and surveys in ../shared")
    return directory


@pytest.fixture(scope="session")
def release(shared):
    return shared / "fixtures/published-checkpoint"


@pytest.fixture(scope="session")
def satclip_file(shared):
    return shared / "fixtures/satclip/random-l16.ckpt"
