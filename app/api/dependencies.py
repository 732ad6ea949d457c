"""The FastAPI dependencies that several routes share."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from anyio import from_thread
from fastapi import Depends, Request

from masksdm.app.api.coalescer import DISCONNECTED_MESSAGE, RequestCoalescer
from masksdm.app.config import Limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.jobs.manager import JobManager
from masksdm.app.progress import ProgressCallback
from masksdm.common import MaskSDMError

# Marks the directories of synchronous maps in the state directory.
TEMPORARY_MAP_PREFIX = "masksdm-map-"


@dataclass(frozen=True, kw_only=True)
class ServerContext:
    """The objects that all requests to one server share.

    Attributes:
        state_directory: Stores jobs and temporary response files.
        encoder_descriptions: The result of `Engine.select_encoder` at start-up, by model name.
        decompression_semaphore: Bounds the number of compressed uploads in progress, since a small
            one may expand to a large one.
    """

    registry: ResourceRegistry
    limits: Limits
    state_directory: Path
    job_manager: JobManager
    tile_coalescer: RequestCoalescer
    encoder_descriptions: dict[str, str]
    decompression_semaphore: asyncio.Semaphore


# These are coroutines so that FastAPI does not send them to its thread pool.
async def _get_context(request: Request) -> object:
    return request.app.state.context


async def _create_disconnect_check(request: Request) -> ProgressCallback:
    def check_disconnected(fraction: float) -> None:
        if from_thread.run(request.is_disconnected):
            raise MaskSDMError(DISCONNECTED_MESSAGE)

    return check_disconnected


Context = Annotated[ServerContext, Depends(_get_context)]
# A progress callback for the route's own thread. It cancels the work once the client disconnects.
DisconnectCheck = Annotated[ProgressCallback, Depends(_create_disconnect_check)]
