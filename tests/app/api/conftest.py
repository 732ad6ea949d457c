import os
import subprocess

import pytest

from helpers import MASKSDM, create_client, run_server


@pytest.fixture
def create_demo_client(demo):
    """A function that returns a client for the demo, with the given server settings."""
    return lambda **settings: create_client([demo.model], [demo.stack], **settings)


@pytest.fixture(scope="session")
def server_url(demo):
    """The URL of a `masksdm serve` process that takes all its options from the environment."""
    environment = os.environ | {
        "MASKSDM_MODEL": str(demo.model),
        "MASKSDM_STACK": str(demo.stack),
        "MASKSDM_PORT": "0",
        "MASKSDM_DEVICE": "cpu",
        "MASKSDM_MAX_WORK": "100000",
    }
    with run_server([MASKSDM, "serve"], env=environment, stderr=subprocess.DEVNULL) as (url, _):
        yield url
