"""The HTTP interface between the page and a desk. It answers only its own page, on loopback."""

import dataclasses
import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from omada_jax.data.images.pictures import UnreadableImage
from omada_jax.errors import UserError
from omada_jax.labelling.page.document import document
from omada_jax.labelling.page.messages import Desk, Edit
from omada_jax.labelling.page.pictures import CARD_SIDE, LARGE_SIDE

if TYPE_CHECKING:
    from omada_jax.labelling.label_desk import LabelDesk

_MOST_REQUEST_BYTES = 16 << 20
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
Page = Annotated[int, Query(ge=0)]


def make_app(desk: Desk) -> FastAPI:
    app = FastAPI(openapi_url=None)
    html = document({"key": desk.key})

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[..., Awaitable[Response]]) -> Response:
        response = _refusal(request, desk.key) or await answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.exception_handler(UserError)
    async def explain(request: Request, error: UserError) -> Response:
        # The page keeps an edit that could not be written, and sends it again.
        if isinstance(cause := error.__cause__, OSError) and not isinstance(error, UnreadableImage):
            detail = f"{str(error).partition(': ')[0]}: {cause.strerror or cause}."
            return _json({"detail": detail}, 507)
        return _json({"detail": str(error)}, 422)

    @app.get("/")
    def page() -> Response:
        return HTMLResponse(html)

    @app.get("/api/view")
    def view(page: Page = 0) -> Response:
        return _json({"view": desk.view(page)})

    @app.post("/api/edit")
    def edit(given: Edit, page: Page = 0) -> Response:
        return _json({"undo": desk.edit(given), "view": desk.view(page)})

    @app.get("/photos/{photo_id}")
    def photo(photo_id: str, large: bool = False) -> Response:
        try:
            content = desk.picture(photo_id, LARGE_SIDE if large else CARD_SIDE)
        except KeyError:
            raise HTTPException(404, "There is no such photo.") from None
        return Response(content, media_type="image/jpeg")

    return app


def make_labelling_app(desk: "LabelDesk") -> FastAPI:
    app = make_app(desk)

    @app.post("/api/next")
    def next_batch(after: int) -> Response:
        desk.next_batch(after)
        return _json({"view": desk.view(0)})

    @app.post("/api/train")
    def train(page: Page = 0) -> Response:
        desk.train()
        return _json({"view": desk.view(page)})

    @app.get("/report")
    def report() -> Response:
        if not desk.final_run.report.exists():
            raise HTTPException(404, "No run has finished yet.")
        return FileResponse(desk.final_run.report)

    return app


def _json(content: object, status: int = 200) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    text = json.dumps(content, default=dataclasses.asdict)
    return Response(text, status, media_type=JSONResponse.media_type)


def _refusal(request: Request, key: str) -> Response | None:
    """A browser lets any site send requests to loopback, even under a host name of its own."""
    headers, host = request.headers, request.headers.get("host", "")
    is_link = request.url.path == "/" and headers.get("sec-fetch-dest") == "document"
    if (
        not any(host == name or host.startswith(f"{name}:") for name in _HOSTS)
        or headers.get("origin", f"http://{host}") != f"http://{host}"
        or (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link)
    ):
        return _json({"detail": "Only this server's own page may use it."}, 403)
    if headers.get("x-desk", key) != key:
        return _json({"detail": "This address now serves other photos than this tab shows."}, 409)
    length = headers.get("content-length", "0")
    if (
        "transfer-encoding" in headers
        or not length.isdecimal()
        or int(length) > _MOST_REQUEST_BYTES
    ):
        return _json({"detail": "The request is too large, or does not give its length."}, 413)
    return None
