"""The Triton kernels without a card: interpreted on the CPU, and compiled for several cards."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from helpers import ROOT, skip_unless
from measurement import create_paper_network

# The shared memory that one thread block may use, by compute capability.
SHARED_MEMORY_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


@pytest.fixture(autouse=True)
def _require_triton():
    skip_unless(find_spec("triton"), "needs Triton")


def test_the_fused_encoders_tests_pass_in_tritons_interpreter():
    """Triton reads TRITON_INTERPRET when it is imported, so this needs a new process."""
    path = Path(__file__).with_name("test_fused_encoder.py")
    command = [sys.executable, "-m", "pytest", "--noconftest", "--tb=short", path]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


class CompilingLauncher:
    """Replaces a kernel. Each launch is compiled for the active target, and not run."""

    def __init__(self, kernel, binaries):
        self.kernel, self.binaries = kernel, binaries

    def __getitem__(self, grid):
        def compile_kernel(*args, **kwargs):
            self.binaries[self.kernel] = self.kernel.warmup(*args, grid=grid, **kwargs)

        return compile_kernel


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("capability", SHARED_MEMORY_BYTES)
def test_the_kernels_compile_to_tensor_core_code_that_fits_the_card(
    capability, precision, monkeypatch, tmp_path, request
):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    from masksdm.model.inference import kernels
    from masksdm.model.inference.fused import FusedEncoder

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    stub_driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton caches its targets by device index.
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    driver.set_active(stub_driver)
    request.addfinalizer(lambda: driver.set_active(None))
    binaries = {}
    for name in ("tokenize_numeric", "compute_attention", "finish_block"):
        monkeypatch.setattr(kernels, name, CompilingLauncher(getattr(kernels, name), binaries))

    network = create_paper_network()
    with torch.inference_mode():
        encoder = FusedEncoder(network, precision)
        encoder.compute_embeddings(torch.zeros(5, 19), network.select_columns(range(19)))
    assert len(binaries) == 3
    for binary in binaries.values():
        assert ("wgmma.mma_async" if capability == 90 else "mma.sync") in binary.asm["ptx"]
        assert binary.metadata.shared <= SHARED_MEMORY_BYTES[capability]
