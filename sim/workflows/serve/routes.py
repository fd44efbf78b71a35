"""A server's HTTP routes. They check and translate requests, and leave all else to the mailbox's reader."""

import base64
import json
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from sim.config.schema import ServeConfig
from sim.report.status_page import Heading, status_page
from sim.runtime import requests
from sim.runtime.requests import Rejection, RestoreRequest, ReviewRequest, StatusRequest
from sim.workflows.serve.access import ADMIN_KEY, API_KEY, Keys
from sim.workflows.serve.mailbox import STARTING, Mailbox
from sim.workflows.serve.prometheus import HttpMetrics
from sim.workflows.serve.protocol import (
    Chat,
    FeedbackBody,
    RequestError,
    completion_body,
    completion_events,
    number_of,
    parsed,
    receipt_body,
    unlearned_body,
    versions_body,
)

Handler = Callable[[Request], Awaitable[Response]]
PAGE_HEADERS = {"Cache-Control": "no-store", "Refresh": "30", "X-Frame-Options": "DENY"}


@dataclass(frozen=True)
class RoutesSpec:
    """Everything that the routes need to know of a server."""

    limits: ServeConfig
    keys: Keys
    heading: Heading


class Routes:
    """The application, and the mailbox into which it puts requests."""

    def __init__(self, spec: RoutesSpec) -> None:
        self._spec, self._metrics, self._started = spec, HttpMetrics(), int(time.time())
        self.mailbox, self.app = Mailbox(spec.limits.max_queue), FastAPI(openapi_url=None)
        routes: list[tuple[str, str, Handler, list[str]]] = [
            ("POST", "/v1/chat/completions", self._complete, [API_KEY]),
            ("GET", "/v1/models", self._models, [API_KEY]),
            ("GET", "/v1/models/{name:path}", self._model, [API_KEY]),
            ("POST", "/v1/feedback", self._feedback, [API_KEY, ADMIN_KEY]),
            ("GET", "/v1/feedback", self._unlearned, [ADMIN_KEY]),
            ("POST", "/v1/feedback/{id}/approve", self._review, [ADMIN_KEY]),
            ("DELETE", "/v1/feedback/{id}", self._review, [ADMIN_KEY]),
            ("GET", "/v1/versions", self._versions, [ADMIN_KEY]),
            ("POST", "/v1/versions/{number}/restore", self._restore, [ADMIN_KEY]),
            ("GET", "/metrics", self._prometheus, [API_KEY, ADMIN_KEY]),
            ("GET", "/", self._page, [ADMIN_KEY]),
            ("GET", "/health", self._health, []),
        ]
        for method, path, handler, keys in routes:
            self.app.add_route(path, self._guarded(path, handler, keys), [method])
        self.app.add_exception_handler(404, _always(Rejection("not_found", "There is no such route.")))
        self.app.add_exception_handler(
            405, _always(Rejection("wrong_method", "That route takes another method."))
        )

    async def _complete(self, request: Request) -> Response:
        chat, server_id = parsed(Chat, await self._body(request)), self._server_id()
        body = completion_body(await self._submit(chat.request()), server_id, self._spec.heading.model)
        if chat.stream:
            return Response(
                "".join(completion_events(body, chat.stream_options)), media_type="text/event-stream"
            )
        return _json(body)

    async def _models(self, request: Request) -> Response:
        return _json({"object": "list", "data": [self._model_body()]})

    async def _model(self, request: Request) -> Response:
        return _json(self._model_body())

    async def _feedback(self, request: Request) -> Response:
        body = parsed(FeedbackBody, await self._body(request))
        receipt = await self._submit(body.request(self._server_id(), request.state.key == ADMIN_KEY))
        return _json(receipt_body(body.id, receipt), 202 if receipt.held else 200)

    async def _unlearned(self, request: Request) -> Response:
        return _json(unlearned_body(await self._submit(StatusRequest()), self._server_id()))

    async def _review(self, request: Request) -> Response:
        id, approves = request.path_params["id"], request.method == "POST"
        receipt = await self._submit(ReviewRequest(number_of(id, self._server_id()), approves))
        return _json(
            receipt_body(id, receipt) if approves else {"id": id, "object": "feedback", "deleted": True}
        )

    async def _versions(self, request: Request) -> Response:
        return _json(versions_body(await self._submit(StatusRequest())))

    async def _restore(self, request: Request) -> Response:
        number = request.path_params["number"]
        if not re.fullmatch(r"[0-9]{1,18}", number):
            raise RequestError(Rejection("not_found", "A version is named by its number."))
        return _json(versions_body(await self._submit(RestoreRequest(int(number)))))

    async def _prometheus(self, request: Request) -> Response:
        status = await self._submit(StatusRequest())
        return Response(self._metrics.exposition(status, len(self.mailbox)), media_type=CONTENT_TYPE_LATEST)

    async def _page(self, request: Request) -> Response:
        status = await self._submit(StatusRequest())
        page = await run_in_threadpool(
            status_page, self._spec.heading, status, f"chatcmpl-{self._server_id()}-"
        )
        return HTMLResponse(page.encode(errors="replace"), headers=PAGE_HEADERS)

    async def _health(self, request: Request) -> Response:
        self._server_id()
        return _json({"status": "ok"})

    def _guarded(self, path: str, handler: Handler, keys: list[str]) -> Handler:
        async def guarded(request: Request) -> Response:
            started = time.perf_counter()
            try:
                self._check_key(request, keys, is_page=path == "/")
                response = await handler(request)
            except RequestError as error:
                response = _error(error, is_page=path == "/")
            self._metrics.observe(path, response.status_code, time.perf_counter() - started)
            return response

        return guarded

    def _check_key(self, request: Request, keys: list[str], is_page: bool) -> None:
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        key = value.strip() if scheme.lower() == "bearer" else ""
        # Only the page takes a browser's password, which a browser would also send for another site's form.
        if is_page and scheme.lower() == "basic":
            with suppress(ValueError):
                key = base64.b64decode(value).decode().partition(":")[2]
        request.state.key = name = self._spec.keys.name_of(key)
        if keys and name not in keys:
            message = f"This route needs {' or '.join(keys)}, in the header 'Authorization: Bearer KEY'."
            raise RequestError(Rejection("wrong_key" if name and not is_page else "invalid_api_key", message))

    async def _body(self, request: Request) -> bytes:
        limit, content = self._spec.limits.max_body_bytes, bytearray()
        stated = request.headers.get("content-length", "")
        is_too_large = stated.isdecimal() and float(stated) > limit
        pieces = request.stream()
        try:
            while not is_too_large and (piece := await anext(pieces, None)) is not None:
                content += piece
                is_too_large = len(content) > limit
        except ClientDisconnect as error:
            raise RequestError(Rejection("invalid_request", "The body was cut off.")) from error
        if is_too_large:
            raise RequestError(Rejection("too_large", f"The body is over serve.max_body_bytes={limit}."))
        return bytes(content)

    async def _submit(self, request: requests.Request) -> Any:
        result = await self.mailbox.submit(request)
        if isinstance(result, Rejection):
            raise RequestError(result)
        return result

    def _server_id(self) -> str:
        if self.mailbox.server_id is None:
            raise RequestError(STARTING)
        return self.mailbox.server_id

    def _model_body(self) -> dict[str, Any]:
        return {
            "id": self._spec.heading.model,
            "object": "model",
            "created": self._started,
            "owned_by": "evolvesim",
        }


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def _error(error: RequestError, is_page: bool = False) -> Response:
    headers = {"Retry-After": "1"} if error.status in (429, 503) else {}
    if error.status == 401:
        headers["WWW-Authenticate"] = 'Basic realm="evolvesim"' if is_page else "Bearer"
    return _json(error.body(), error.status, headers)


def _always(rejection: Rejection) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def handler(request: Request, error: Exception) -> Response:
        return _error(RequestError(rejection))

    return handler
