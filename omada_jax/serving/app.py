"""The HTTP interface of `omada serve`."""

import asyncio
import importlib.metadata
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import prometheus_client as prometheus
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from omada_jax.serving import uploads
from omada_jax.serving.service import Answer, Refusal, Service

# While one decodes, the other keeps the cores busy.
_WORKERS = 2
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "required": [uploads.FIELD], "properties": {uploads.FIELD: _FILES}}
_BODY = {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
_REFUSALS = {
    400: "The form is damaged, or holds too many files",
    401: "The token is missing or wrong",
    408: "The upload took too long",
    413: "The request is too large, or so are all its files",
    422: "It holds no file that can be read",
    429: "Too many requests are waiting; try again",
}


class Results(BaseModel):
    """A result for each file, in the order in which they were sent."""

    results: list[Answer | Refusal]


def make_app(service: Service, token: str = "") -> FastAPI:
    version, limits = importlib.metadata.version("omada-jax"), service.limits
    app = FastAPI(title="omada serve", version=version, redoc_url=None)
    guards = [Depends(_token_check(token))] if token else []
    workers, turns = ThreadPoolExecutor(_WORKERS), asyncio.Semaphore(2 * _WORKERS)
    own: dict[str, Any] = {"registry": service.registry, "namespace": "omada"}
    requests = prometheus.Counter("requests", "Requests for predictions", ["status"], **own)
    seconds = prometheus.Histogram("request_seconds", "From a request to its answer", **own)
    admitted: set[int] = set()
    prometheus.Gauge("waiting_requests", "Not yet answered", **own).set_function(admitted.__len__)

    def answer(part: UploadFile | str) -> Answer | Refusal:
        if isinstance(part, str):
            return service.refuse(
                "", 422, "it is text, and no file; with curl, put @ before its name"
            )
        return service.answer(part.filename or "", part.file)

    async def answer_all(request: Request) -> list[Answer | Refusal]:
        _refuse_other_sites(request)
        if len(admitted) >= limits.waiting:
            reason = f"{limits.waiting} requests are waiting already. Try again soon."
            raise HTTPException(429, reason, {"Retry-After": "1"})
        admitted.add(id(request))
        try:
            async with (
                uploads.received(request, limits) as body,
                turns,
                uploads.files_in(request, body, limits) as parts,
            ):
                # One at a time, so that a request with many files does not hold up the others.
                return [await asyncio.wrap_future(workers.submit(answer, part)) for part in parts]
        finally:
            admitted.remove(id(request))

    @app.post(
        "/predict",
        dependencies=guards,
        openapi_extra={"requestBody": _BODY},
        responses={status: {"description": text} for status, text in _REFUSALS.items()},
    )
    async def predict(request: Request, response: Response) -> Results:
        """Answers each photo. A file that cannot be read gets a 4xx `status` and an `error`.

        The request itself has the status 200 if any of its files was answered.
        """
        try:
            with seconds.time():
                results = await answer_all(request)
        except HTTPException as error:
            requests.labels(error.status_code).inc()
            raise
        response.status_code = min(result.status for result in results)
        requests.labels(response.status_code).inc()
        return Results(results=results)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It needs no token, and answers also while the server is busy."""
        return {"status": "ok"}

    @app.get("/model", dependencies=guards)
    async def model() -> dict[str, Any]:
        """The classes, the promises, the limits, and any warning about the latest photos."""
        return {
            "class_names": service.model.class_names,
            "promises": service.model.manifest.get("promises", []),
            "limits": vars(limits),
            "shift": service.shift(),
        }

    @app.get("/metrics", dependencies=guards, response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        text = prometheus.generate_latest(service.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    return app


def _token_check(token: str) -> Any:
    bearer = Depends(HTTPBearer(auto_error=False))

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, bearer]) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            reason = "Send the server's token in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    return check


def _refuse_other_sites(request: Request) -> None:
    """A browser lets any page post a form to loopback, and names that page's origin."""
    origin = request.headers.get("origin")
    if origin and origin.partition("://")[2] != request.headers.get("host"):
        raise HTTPException(403, "Pages of other sites may not send photos to this server.")
