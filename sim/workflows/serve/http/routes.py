"""A server's HTTP routes. They check and translate requests, and leave all else to the mailbox's reader."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from sim.config.schema import ServeConfig
from sim.report.console_page import PAGE_SIZE, Heading, console_page, notice_page
from sim.runtime import requests
from sim.runtime.requests import (
    Completion,
    PauseRequest,
    PinRequest,
    Progress,
    Rejection,
    RestoreRequest,
    ReviewRequest,
    StatusRequest,
    WithdrawRequest,
)
from sim.workflows.serve.access import ADMIN_KEY, API_KEY, Keys
from sim.workflows.serve.http import protocol
from sim.workflows.serve.http.asking import Asking, Envelope, added_text
from sim.workflows.serve.http.completions import Chat, Prompted
from sim.workflows.serve.http.console import PAGE_HEADERS, action_in, form_token
from sim.workflows.serve.http.mailbox import Mailbox
from sim.workflows.serve.http.prometheus import HttpMetrics
from sim.workflows.serve.http.protocol import RequestError, id_of, name_of, parsed, validated, version_of
from sim.workflows.serve.http.responses import Responding

Handler = Callable[[Request], Awaitable[Response]]
STALLED_SECONDS = 30
"""How long a client may take to send the head of a request, and as long again for its body."""
REPLY_ID = "X-Request-Id"
PAGE = "/"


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
        client, admin, either = [API_KEY], [ADMIN_KEY], [API_KEY, ADMIN_KEY]
        routes: list[tuple[str, str, Handler, list[str]]] = [
            ("POST", "/v1/chat/completions", partial(self._ask, Chat), client),
            ("POST", "/v1/completions", partial(self._ask, Prompted), client),
            ("POST", "/v1/responses", partial(self._ask, Responding), client),
            ("GET", "/v1/models", self._models, client),
            ("GET", "/v1/models/{name:path}", self._model, client),
            ("POST", "/v1/feedback", self._feedback, either),
            ("GET", "/v1/feedback", self._list_feedback, admin),
            ("POST", "/v1/feedback/{id}/approve", self._review, admin),
            ("DELETE", "/v1/feedback/{id}", self._review, admin),
            ("POST", "/v1/feedback/{id}/withdraw", self._withdraw, admin),
            ("POST", "/v1/forget", self._forget, admin),
            ("GET", "/v1/versions", self._versions, admin),
            ("POST", "/v1/versions/{number}/restore", self._restore, admin),
            ("POST", "/v1/versions/{number}/pin", self._pin, admin),
            ("DELETE", "/v1/versions/{number}/pin", self._pin, admin),
            ("POST", "/v1/pause", self._pause, admin),
            ("DELETE", "/v1/pause", self._pause, admin),
            ("GET", "/metrics", self._prometheus, either),
            ("GET", PAGE, self._page, admin),
            ("POST", PAGE, self._press, admin),
            ("GET", "/health", self._health, []),
        ]
        for method, path, handler, keys in routes:
            self.app.add_route(path, self._guarded(path, handler, keys), [method])
        self.app.add_exception_handler(404, _always(Rejection("not_found", "There is no such route.")))
        self.app.add_exception_handler(
            405, _always(Rejection("wrong_method", "That route takes another method."))
        )

    # For clients

    async def _ask(self, schema: type[Asking], request: Request) -> Response:
        asking, server_id = parsed(schema, await self._body(request)), self._server_id()
        query = asking.request()
        results = self.mailbox.results(query)
        first = _unless_rejected(await anext(results))  # Before the status is sent.
        envelope = Envelope(
            id_of(query.alias or first.id, server_id), self._spec.heading.model, first.version
        )
        headers = {REPLY_ID: envelope.id}
        if not asking.stream:
            await results.aclose()
            return _json(asking.body(envelope, first), headers=headers)
        headers |= {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(_events(asking, envelope, first, results), 200, headers, "text/event-stream")

    async def _models(self, request: Request) -> Response:
        return _json({"object": "list", "data": [self._model_body()]})

    async def _model(self, request: Request) -> Response:
        return _json(self._model_body())

    async def _feedback(self, request: Request) -> Response:
        body = parsed(protocol.FeedbackBody, await self._body(request))
        receipt = await self._submit(body.request(self._server_id(), request.state.key == ADMIN_KEY))
        return _json(protocol.receipt_body(body.id, receipt), 202 if receipt.held else 200)

    async def _health(self, request: Request) -> Response:
        self._server_id()
        return _json({"status": "ok"})

    # For the admin

    async def _list_feedback(self, request: Request) -> Response:
        server_id = self._server_id()
        if not request.query_params:
            return _json(protocol.unlearned_body(await self._submit(StatusRequest()), server_id))
        search = validated(protocol.Search, request.query_params).request(server_id)
        return _json(protocol.pieces_body(await self._submit(search), server_id))

    async def _review(self, request: Request) -> Response:
        id, approves = request.path_params["id"], request.method == "POST"
        receipt = await self._submit(ReviewRequest(name_of(id, self._server_id()), approves))
        deleted = {"id": id, "object": "feedback", "deleted": True}
        return _json(protocol.receipt_body(id, receipt) if approves else deleted)

    async def _withdraw(self, request: Request) -> Response:
        reply = name_of(request.path_params["id"], self._server_id())
        return _json(vars(await self._submit(WithdrawRequest(reply))))

    async def _forget(self, request: Request) -> Response:
        return _json(
            vars(await self._submit(parsed(protocol.ForgetBody, await self._body(request)).request()))
        )

    async def _versions(self, request: Request) -> Response:
        return await self._versions_after(StatusRequest())

    async def _restore(self, request: Request) -> Response:
        return await self._versions_after(RestoreRequest(version_of(request.path_params["number"])))

    async def _pin(self, request: Request) -> Response:
        number = version_of(request.path_params["number"])
        return await self._versions_after(PinRequest(number, is_pinned=request.method == "POST"))

    async def _pause(self, request: Request) -> Response:
        return await self._versions_after(PauseRequest(is_paused=request.method == "POST"))

    async def _versions_after(self, request: requests.Request) -> Response:
        return _json(protocol.versions_body(await self._submit(request)))

    async def _prometheus(self, request: Request) -> Response:
        status = await self._submit(StatusRequest())
        return Response(self._metrics.exposition(status, len(self.mailbox)), media_type=CONTENT_TYPE_LATEST)

    async def _page(self, request: Request) -> Response:
        server_id = self._server_id()
        search = validated(protocol.Search, {**request.query_params, "limit": PAGE_SIZE + 1})
        pieces, status = await self._submit(search.request(server_id)), await self._submit(StatusRequest())
        page = await run_in_threadpool(
            console_page,
            self._spec.heading,
            status,
            pieces,
            search=search.model_dump(exclude_defaults=True, exclude={"limit"}),
            id_of=partial(id_of, server_id=server_id),
            token=form_token(self._spec.keys, server_id),
        )
        return HTMLResponse(page.encode(errors="replace"), headers=PAGE_HEADERS)

    async def _press(self, request: Request) -> Response:
        action = action_in(await self._body(request), self._spec.keys, self._server_id())
        if cautions := getattr(await self._submit(action), "cautions", None):
            return HTMLResponse(notice_page("Done, but mind this", " ".join(cautions)), headers=PAGE_HEADERS)
        return RedirectResponse(f"./?{request.url.query}", 303)

    # For all routes

    def _guarded(self, path: str, handler: Handler, keys: list[str]) -> Handler:
        async def guarded(request: Request) -> Response:
            started = time.perf_counter()
            try:
                self._check_key(request, keys, is_page=path == PAGE)
                response = await handler(request)
            except RequestError as error:
                response = _error_page(error, request.method) if path == PAGE else _error(error)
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
        if not keys or name in keys:
            return
        if is_page:
            raise RequestError(
                Rejection("invalid_api_key", f"Sign in with any user name, and {ADMIN_KEY} as the password.")
            )
        message = f"This route needs {' or '.join(keys)}, in the header 'Authorization: Bearer KEY'."
        raise RequestError(Rejection("wrong_key" if name else "invalid_api_key", message))

    async def _body(self, request: Request) -> bytes:
        limit, content = self._spec.limits.max_body_bytes, bytearray()
        stated = request.headers.get("content-length", "")
        is_too_large = stated.isdecimal() and float(stated) > limit
        pieces = request.stream()
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                while not is_too_large and (piece := await anext(pieces, None)) is not None:
                    content += piece
                    is_too_large = len(content) > limit
        except ClientDisconnect as error:
            raise RequestError(Rejection("invalid_request", "The body was cut off.")) from error
        except TimeoutError as error:
            raise RequestError(
                Rejection("timeout", f"The body took over {STALLED_SECONDS} seconds.")
            ) from error
        if is_too_large:
            raise RequestError(Rejection("too_large", f"The body is over serve.max_body_bytes={limit}."))
        return bytes(content)

    async def _submit(self, request: requests.Request) -> Any:
        async with aclosing(self.mailbox.results(request)) as results:
            return _unless_rejected(await anext(results))

    def _server_id(self) -> str:
        return _unless_rejected(self.mailbox.server)

    def _model_body(self) -> dict[str, Any]:
        return {
            "id": self._spec.heading.model,
            "object": "model",
            "created": self._started,
            "owned_by": "evolvesim",
        }


async def _events(
    asking: Asking, envelope: Envelope, result: Progress | Completion, later: AsyncGenerator[Any]
) -> AsyncIterator[str]:
    """Yield a reply as server-sent events, from its first result on."""
    async with aclosing(later):
        events, sent = list(asking.opening(envelope)), ""
        while True:
            if added := added_text(sent, result.text):
                events.append(asking.delta(envelope, added))
                sent += added
            if isinstance(result, Completion):
                yield "".join([*events, *asking.closing(envelope, result)])
                return
            if events:
                yield "".join(events)
            try:
                events, result = [], _unless_rejected(await anext(later))
            except RequestError as error:
                yield asking.failure(error)
                return


def _unless_rejected(result: Any) -> Any:
    if isinstance(result, Rejection):
        raise RequestError(result)
    return result


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def _error(error: RequestError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}}.get(error.status, {})
    return _json(error.body(), error.status, headers | ({"Retry-After": "1"} if error.is_passing else {}))


def _error_page(error: RequestError, method: str) -> Response:
    headers = dict(PAGE_HEADERS)
    if error.status == 401:
        headers["WWW-Authenticate"] = 'Basic realm="evolvesim"'
    if error.is_passing and method == "GET":
        headers["Refresh"] = "2"
    title = "Sign in" if error.status == 401 else "One moment" if error.is_passing else "That was not done"
    return HTMLResponse(
        notice_page(title, error.rejection.message).encode(errors="replace"), error.status, headers
    )


def _always(rejection: Rejection) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def handler(request: Request, error: Exception) -> Response:
        return _error(RequestError(rejection))

    return handler
