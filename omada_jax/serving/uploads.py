"""The files of a request, within the server's limits."""

import asyncio
import contextlib
import dataclasses
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from typing import IO

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

FIELD = "images"
_HELD_IN_MEMORY, _CHUNK = 1 << 18, 1 << 18


@dataclasses.dataclass(frozen=True)
class Limits:
    """`waiting` counts the requests that are being received or answered too."""

    file_mb: float = 25.0
    request_mb: float = 100.0
    files: int = 200
    megapixels: float = 25.0
    waiting: int = 64
    upload_seconds: float = 60.0


class _Parser(MultiPartParser):
    spool_max_size = _HELD_IN_MEMORY


@contextlib.asynccontextmanager
async def received(request: Request, limits: Limits) -> AsyncIterator[IO[bytes]]:
    """The body, in one temporary file, so that a request which waits takes little memory."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise _without_files()
    too_large = HTTPException(413, f"The request is over the limit of {limits.request_mb:g} MB.")
    if int(request.headers.get("content-length", 0)) > limits.request_mb * 1e6:
        raise too_large
    with tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as body:
        try:
            async with asyncio.timeout(limits.upload_seconds):
                async for chunk in request.stream():
                    if body.tell() + len(chunk) > limits.request_mb * 1e6:
                        raise too_large
                    body.write(chunk)
        except (TimeoutError, ClientDisconnect):
            reason = f"The upload did not end within {limits.upload_seconds:g} seconds."
            raise HTTPException(408, reason) from None
        body.seek(0)
        yield body


@contextlib.asynccontextmanager
async def files_in(
    request: Request, body: IO[bytes], limits: Limits
) -> AsyncIterator[list[UploadFile | str]]:
    """In the request's order. A part that is text and no file is a `str`."""

    async def chunks() -> AsyncGenerator[bytes, None]:
        while chunk := body.read(_CHUNK):
            yield chunk

    try:
        form = await _Parser(
            request.headers, chunks(), max_files=limits.files, max_fields=limits.files
        ).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form cannot be read: {error}") from None
    try:
        if not (parts := form.getlist(FIELD)):
            raise _without_files()
        yield parts
    finally:
        await form.close()


def _without_files() -> HTTPException:
    return HTTPException(
        422,
        f"The request holds no file. Send a multipart form with files under `{FIELD}`, as in: "
        f"curl -F {FIELD}=@photo.jpg URL",
    )
