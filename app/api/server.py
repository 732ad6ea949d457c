"""Assembly and execution of the REST service."""

import asyncio
import ipaddress
import logging
import os
import shutil
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import filelock
import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from masksdm.app.api.coalescer import RequestCoalescer
from masksdm.app.api.cost import measure_throughput
from masksdm.app.api.dependencies import TEMPORARY_MAP_PREFIX, ServerContext
from masksdm.app.api.middleware.access import Access, AccessControlMiddleware
from masksdm.app.api.middleware.admission import MAX_CONCURRENT_LARGE_BODIES, AdmissionMiddleware
from masksdm.app.api.middleware.monitoring import install_monitoring
from masksdm.app.api.openapi import build_openapi_document
from masksdm.app.api.routes import evaluation, jobs, listings, maps, points, tiles, viewer
from masksdm.app.api.schemas.problems import ERROR_HANDLERS, PROBLEM_RESPONSES
from masksdm.app.config import VERSION, Limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.jobs.executors import create_executor
from masksdm.app.jobs.manager import JobManager
from masksdm.app.jobs.priority import PriorityGate
from masksdm.common import MaskSDMError

# The tiles rendered at once. The engine already uses all cores, and a queued tile can be dropped.
TILE_THREAD_COUNT = 3
# For requests in progress at shutdown. With the jobs' timeout, it is within Docker's 10 s.
SHUTDOWN_TIMEOUT_SECONDS = 5

logger = logging.getLogger("masksdm")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """The configuration of a server, apart from its models, stacks and address.

    Attributes:
        scheduler: The address of a Dask scheduler whose workers compute the jobs.
        state_directory: Stores jobs and temporary response files. None selects a temporary one.
    """

    access: Access = field(default_factory=Access)
    basemap: viewer.BaseMap | None = None
    scheduler: str | None = None
    limits: Limits = field(default_factory=Limits)
    state_directory: Path | None = None


def create_app(registry: ResourceRegistry, settings: ServerSettings) -> FastAPI:
    """Return the ASGI application. The state directory is locked until its lifespan ends."""
    cleanup, priority_gate = ExitStack(), PriorityGate()
    state_directory = _lock_state_directory(settings.state_directory, cleanup)
    executor = create_executor(settings.scheduler, priority_gate.wait_for_priority_requests)
    job_manager = JobManager(state_directory / "jobs", registry, executor, settings.limits)
    encoders = {name: model.engine.select_encoder() for name, model in registry.models.items()}
    for model_name, description in encoders.items():
        logger.info("Model '%s': %s", model_name, description)

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        job_manager.start()
        yield
        await asyncio.sleep(0.1)  # Requests that were just cancelled send their 503 responses.
        job_manager.stop()
        cleanup.close()

    # FastAPIOffline serves the documentation's scripts itself, and not from a CDN.
    app = FastAPIOffline(
        title="MaskSDM",
        version=VERSION,
        description="Species distribution maps and point scores, from any subset of variables.",
        redoc_url=None,
        lifespan=manage_lifespan,
        exception_handlers=ERROR_HANDLERS,
    )
    app.state.context = ServerContext(
        registry=registry,
        limits=settings.limits,
        state_directory=state_directory,
        job_manager=job_manager,
        tile_coalescer=RequestCoalescer(TILE_THREAD_COUNT),
        encoder_descriptions=encoders,
        decompression_semaphore=asyncio.Semaphore(MAX_CONCURRENT_LARGE_BODIES),
    )
    for module in (listings, points, maps, jobs, evaluation, tiles):
        app.include_router(module.router, responses=PROBLEM_RESPONSES)
    viewer.install_viewer(app, settings.basemap)
    # A request passes through the middleware in the reverse of this order.
    app.add_middleware(AdmissionMiddleware, limits=settings.limits, priority_gate=priority_gate)
    app.add_middleware(AccessControlMiddleware, access=settings.access)
    if settings.access.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.access.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    install_monitoring(app, job_manager, registry.cache)
    app.openapi = cache(lambda: build_openapi_document(app, registry))  # type: ignore[method-assign]
    return app


def _lock_state_directory(directory: Path | None, cleanup: ExitStack) -> Path:
    """Create `directory`, or a temporary one if it is None, and lock it until `cleanup` closes.

    Temporary maps that remain from a crash are deleted.
    """
    directory = directory or Path(cleanup.enter_context(TemporaryDirectory(prefix="masksdm-")))
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / "server.lock", thread_local=False, blocking=False)
    try:
        cleanup.enter_context(lock)
    except filelock.Timeout as error:
        raise MaskSDMError(
            f"Another server uses {directory}. Stop it, or choose another --state."
        ) from error
    for stale_directory in directory.glob(f"{TEMPORARY_MAP_PREFIX}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    return directory


def bind_socket(host: str, port: int, *, allow_remote_clients: bool) -> socket.socket:
    """Return a bound socket, which accepts no connections until `run_server` is called.

    Raises:
        MaskSDMError: If the address is unavailable, or if it is not a loopback address and
            `allow_remote_clients` is false.
    """
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if os.name == "posix":  # For a restart. On Windows it would let two servers share the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise MaskSDMError(
            f"Can't listen on {host} port {port}: {error.strerror}. Choose another --port."
        ) from error
    if not (allow_remote_clients or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
        listener.close()
        raise MaskSDMError(
            f"On --host {host}, any client that reaches this machine could use the server. Set an "
            "API key in MASKSDM_API_KEY or, if a proxy or firewall controls access, add --no-auth."
        )
    # Connections inherit this. Without it, each small response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_server_url(listener: socket.socket) -> str:
    """Return the URL at which a client on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(
    registry: ResourceRegistry,
    settings: ServerSettings,
    listener: socket.socket,
    startup_message: str,
) -> None:
    """Serve until SIGTERM or SIGINT. `startup_message` is printed once clients can connect."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
    app = create_app(registry, settings)
    for model in registry.models.values():
        measure_throughput(model)  # The timing is accurate only while nothing else runs.
    # uvicorn raises the signal again once it has stopped. Exiting then avoids waiting for threads
    # whose responses can no longer be sent.
    for signal_number in signal.SIGTERM, signal.SIGINT:
        signal.signal(signal_number, lambda *_: os._exit(0))
    listener.listen()
    print(startup_message, flush=True)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS
    )
    uvicorn.Server(config).run([listener])
