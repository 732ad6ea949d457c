"""Request bodies, whose size and structure are checked against the limits before parsing."""

import asyncio
import threading
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np
from fastapi import Depends, HTTPException, Request
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from masksdm.app.api.dependencies import Context
from masksdm.app.api.middleware.admission import LARGE_BODY_BYTES, MAX_CONCURRENT_LARGE_BODIES
from masksdm.app.api.schemas.problems import describe_request_errors
from masksdm.app.config import SPLIT_REQUEST_REMEDY, Limits
from masksdm.app.inputs.tables.reader import COMPRESSED_SIGNATURES
from masksdm.app.prediction.request import MAX_NAME_COUNT
from masksdm.common import MaskSDMError

JSON = "application/json"
# A stalled upload holds a semaphore, and would block other requests.
UPLOAD_TIMEOUT_SECONDS = 300
# A list of more validation errors than this would take more memory than the body.
MAX_LISTED_ERRORS = 10_000
# The brackets, commas and quotation marks that are scanned between two checks of the limits.
SCAN_CHUNK_SIZE = 2**18

Schema = TypeVar("Schema", bound=BaseModel)

_LARGE_BODY_SEMAPHORE = threading.Semaphore(MAX_CONCURRENT_LARGE_BODIES)
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_CHANGES = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


@dataclass(frozen=True)
class RequestBody:
    """An unparsed body that is within the size limit."""

    media_type: str
    data: bytes
    has_query: bool
    limits: Limits

    def parse_json(self, schema: type[Schema]) -> Schema:
        """Return the body as an instance of `schema`.

        Raises:
            TooLargeError: If it has too many points, vertices or levels of nesting.
            MaskSDMError: If it does not match `schema`.
        """
        with _LARGE_BODY_SEMAPHORE if len(self.data) > LARGE_BODY_BYTES else nullcontext():
            self._check_structure_limits(has_polygon="polygon" in schema.model_fields)
            try:
                return schema.model_validate_json(self.data.removeprefix(BOM_UTF8))
            except ValidationError as error:
                raise MaskSDMError(
                    f"The body has {error.error_count():,} errors. /docs shows its schema."
                    if error.error_count() > MAX_LISTED_ERRORS
                    else describe_request_errors(error.errors())
                ) from None

    def parse_request(self, schema: type[Schema], accepted_types: str = JSON) -> Schema:
        """Parse a JSON body that holds all the request's options, as `parse_json` does.

        Args:
            schema: The request's class.
            accepted_types: The media types that the route takes, as text for an error message.
        """
        if self.media_type != JSON:
            raise MaskSDMError(f"The Content-Type is '{self.media_type}'. Send {accepted_types}.")
        if self.has_query:
            raise MaskSDMError("With a JSON body, the options go in the body, not in the query.")
        return self.parse_json(schema)

    def _check_structure_limits(self, *, has_polygon: bool) -> None:
        """A point or feature is an object in a top-level list. A vertex is a list in a ring."""
        object_count = item_count = vertex_count = 0
        check_limit, note = self.limits.check, "Parsing stopped there."
        for tokens, depths in scan_json_structure(self.data):
            check_limit("max_nesting", int(depths.max(initial=0)), f"{note} Flatten the JSON.")
            is_comma = tokens == ord(",")
            object_count += int(np.count_nonzero((tokens == ord("{")) & (depths == 3)))
            item_count += int(np.count_nonzero(is_comma & (depths == 2)))
            # Names of species and variables are items of top-level lists too.
            point_count = max(object_count, item_count - MAX_NAME_COUNT)
            check_limit("max_points", point_count, f"{note} {SPLIT_REQUEST_REMEDY}")
            if has_polygon:
                brackets, depths = tokens[~is_comma], depths[~is_comma]
                is_innermost = (brackets[:-1] == ord("[")) & (brackets[1:] == ord("]"))
                vertex_count += int(np.count_nonzero(is_innermost & (depths[:-1] > 3)))
                check_limit("max_vertices", vertex_count, f"{note} Simplify the polygon in a GIS.")


def scan_json_structure(data: bytes) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int32]]]:
    """Yield chunks of the brackets and commas outside strings, with the depth after each."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    all_tokens = np.frombuffer(unescaped.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    depth, starts_in_string = 0, False
    for start in range(0, len(all_tokens), SCAN_CHUNK_SIZE):
        tokens = all_tokens[start : start + SCAN_CHUNK_SIZE]
        is_quote = tokens == ord('"')
        is_in_string = np.logical_xor.accumulate(is_quote) ^ starts_in_string
        tokens, starts_in_string = tokens[~(is_in_string | is_quote)], is_in_string[-1]
        depth_changes = _DEPTH_CHANGES[tokens]
        yield tokens, depth + np.cumsum(depth_changes, dtype=np.int32)
        depth += int(depth_changes.sum())


async def _read_body(request: Request, context: Context) -> AsyncIterator[RequestBody]:
    data, limits = bytearray(), context.limits
    declared_size = int(request.headers.get("content-length", 0))
    limits.check("max_body_mb", declared_size / 2**20, SPLIT_REQUEST_REMEDY)
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                data += chunk
                limits.check("max_body_mb", len(data) / 2**20, SPLIT_REQUEST_REMEDY)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(
            408, f"the body did not arrive within {UPLOAD_TIMEOUT_SECONDS} s"
        ) from error
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    is_compressed = data.startswith(COMPRESSED_SIGNATURES)
    async with context.decompression_semaphore if is_compressed else nullcontext():
        yield RequestBody(media_type, bytes(data), bool(request.query_params), limits)


UnparsedBody = Annotated[RequestBody, Depends(_read_body, scope="function")]
