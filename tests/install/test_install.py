"""The product as users install it, run from outside the checkout."""

import json
import os
import shutil
import socket
import subprocess
import sys

import httpx2
import pytest

from helpers import INLAND, ROOT, SPECIES, get_map, get_point_scores, run_server, skip_unless

pytestmark = pytest.mark.install


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """A function that installs masksdm in a new environment, and returns the process variables."""
    venv = tmp_path_factory.mktemp("install") / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)

    def install_from(source):
        pip = [venv / "bin/pip", "--quiet"]
        subprocess.run([*pip, "uninstall", "--yes", "masksdm"], check=True)
        pins = ["--constraint", ROOT / "requirements.lock"]
        subprocess.run([*pip, "install", "--no-compile", *pins, source], check=True)
        return os.environ | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    return install_from


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def read_compose_service(*files, service="masksdm", **settings):
    has_compose = (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"]).returncode
    )
    skip_unless(has_compose, "needs docker compose")
    options = [f"--file={file}" for file in ("docker-compose.yml", *files)]
    command = ["docker", "compose", *options, "--profile=*", "config", "--format", "json"]
    config = subprocess.check_output(command, cwd=ROOT, env=os.environ | settings)
    return json.loads(config.replace(b"$$", b"$"))["services"][service]


def check_server_and_list_names(url):
    with httpx2.Client(base_url=url, timeout=60) as client:
        assert 0 < get_point_scores(client, [INLAND])[0] < 1
        assert get_map(client, species=SPECIES).shape == (240, 320)
        for path in "/", "/viewer/main.js", "/viewer/style.css", "/leaflet/leaflet.js":
            assert client.get(path).status_code == 200
        assert SPECIES in client.get("/v1/wmts.xml", params={"species": SPECIES}).text
        return [client.get(f"/v1/{kind}").json()[kind][0]["name"] for kind in ("models", "stacks")]


def test_pip_installs_from_git_and_the_demo_runs_beside_user_modules_of_the_same_names(
    install, demo, tmp_path
):
    for name in ("app", "common", "model", "rasters"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    env = install(f"git+{ROOT.as_uri()}") | {"PYTHONPATH": ".", "XDG_CACHE_HOME": str(tmp_path)}
    shutil.copytree(demo.model.parent, tmp_path / "state/demo")  # It is trained in another test.
    with run_server(["masksdm", "demo", "--state=state", "--port=0"], cwd=tmp_path, env=env) as (
        url,
        _,
    ):
        assert check_server_and_list_names(url) == ["invented-species", "invented-island"]


@pytest.mark.parametrize("uses_user_directories", [False, True], ids=["demo", "user directories"])
def test_the_wheel_runs_the_compose_services_command_and_health_check(
    install, wheel, demo, tmp_path, uses_user_directories
):
    settings = {}
    if uses_user_directories:
        settings["MASKSDM_MODEL"] = str(shutil.copytree(demo.model, tmp_path / "trees"))
        settings["MASKSDM_STACK"] = str(shutil.copytree(demo.stack, tmp_path / "isle"))
    service = read_compose_service(**settings)
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert service["environment"]["MASKSDM_PORT"] == str(service["ports"][0]["target"])

    # A directory simulates the container's root, with links for its mounts.
    root = tmp_path / "container"
    for volume in service["volumes"]:
        if volume["type"] == "bind":
            assert volume["read_only"]
            target = root / volume["target"].lstrip("/")
            target.parent.mkdir(parents=True)
            target.symlink_to(volume["source"])
    variables = {k: f"{root}{v}" if v[:1] == "/" else v for k, v in service["environment"].items()}
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        variables |= {
            "MASKSDM_HOST": "127.0.0.1",
            "MASKSDM_PORT": str(free_socket.getsockname()[1]),
        }
    process_options = {"cwd": tmp_path, "env": install(wheel) | variables}

    health_check = service["healthcheck"]["test"][1:]
    assert subprocess.run(health_check, capture_output=True, **process_options).returncode != 0
    with run_server(service["command"], **process_options) as (url, _):
        assert subprocess.run(health_check, **process_options).returncode == 0
        expected = (
            ["trees", "isle"] if uses_user_directories else ["invented-species", "invented-island"]
        )
        assert check_server_and_list_names(url) == expected


def test_the_gpu_variant_reserves_a_gpu_and_keeps_the_cuda_build():
    service = read_compose_service("docker/compose.gpu.yml", TORCH_INDEX_URL="file:///cpu-builds")
    (device,) = service["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    assert service["build"]["args"]["TORCH_INDEX_URL"] == ""


def test_workers_mount_the_servers_directories_and_no_dask_port_is_published():
    settings = {"MASKSDM_MODEL": "/data/trees", "MASKSDM_STACK": "/data/isle"}
    server, scheduler, worker = (
        read_compose_service(service=s, **settings) for s in ("masksdm", "scheduler", "worker")
    )
    assert "ports" not in scheduler | worker
    mounts = [[(v["source"], v["target"]) for v in s["volumes"]] for s in (server, worker)]
    assert mounts[0] == mounts[1]


def test_the_tools_service_works_in_the_data_directory_as_the_given_user():
    service = read_compose_service(service="tools", MASKSDM_USER="501:20")
    (volume,) = service["volumes"]
    assert (volume["source"], volume["target"]) == (str(ROOT / "data"), service["working_dir"])
    assert service["user"] == "501:20"


def test_the_wheel_writes_a_report(install, wheel, demo, tmp_path):
    command = ["masksdm", "evaluate", "--model", demo.model, "--out", "report"]
    subprocess.run(command, cwd=tmp_path, env=install(wheel), check=True)
    assert SPECIES in (tmp_path / "report/report.html").read_text()
