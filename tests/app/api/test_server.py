import httpx2
import pytest

from helpers import SPECIES, assert_command_fails, get_problem_detail
from masksdm.app.api.server import bind_socket, get_server_url
from masksdm.common import MaskSDMError


def test_serve_takes_its_options_from_the_environment_and_binds_to_loopback(server_url):
    assert server_url.startswith("http://127.0.0.1:")
    assert httpx2.get(f"{server_url}/health", timeout=30).json()["device"] == "cpu"
    response = httpx2.get(f"{server_url}/v1/map", params={"species": SPECIES}, timeout=30)
    assert "the limit is 100,000" in get_problem_detail(response, 413)


def test_socket_is_bound_to_the_requested_address_only():
    with bind_socket("127.0.0.1", 0, allow_remote_clients=False) as listener:
        host, port = listener.getsockname()
        assert (host, get_server_url(listener)) == ("127.0.0.1", f"http://127.0.0.1:{port}")


def test_listening_beyond_loopback_needs_an_api_key_or_a_flag(demo):
    arguments = "--model", demo.model, "--host", "0.0.0.0", "--port", 0
    assert "--no-auth" in assert_command_fails("serve", *arguments)


def test_unknown_device_is_rejected(demo):
    arguments = "--model", demo.model, "--port", 0, "--device", "abacus"
    assert "abacus" in assert_command_fails("serve", *arguments)


def test_state_directory_is_locked_until_the_server_stops(create_demo_client, tmp_path):
    with create_demo_client(state=tmp_path), pytest.raises(MaskSDMError, match="Another server"):
        create_demo_client(state=tmp_path)
    (tmp_path / "masksdm-map-stale").mkdir()
    create_demo_client(state=tmp_path)
    assert not (tmp_path / "masksdm-map-stale").exists()
