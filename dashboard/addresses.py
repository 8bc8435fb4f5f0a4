"""Addresses of pictures and downloads. Each answers only the browser that it was made for.

A cookie names the browser, and an address carries a signature of its path and that name. So one
that is copied, logged or passed on gives nothing to anyone else.
"""

from dataclasses import dataclass
from secrets import token_urlsafe

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.runtime import Runtime

from . import access, seats

COOKIE = "fvlc-browser"
GUARDED = ("/media/", "/report/")
GONE = "This address is out of date, or was made for another browser. Reload the page."


def signed(path: str, visitor: str) -> str:
    client = Runtime.instance().get_client(visitor)
    cookies = client.client_context.cookies if client and client.client_context else {}
    return f"{path}?for={_signature(path, cookies.get(COOKIE, ''))}"


def sign_streamlits_files() -> None:
    """Those of every `st.image` and `st.download_button`, which it would serve to anyone."""
    files = Runtime.instance().media_file_mgr
    add, execute_deferred = files.add, files.execute_deferred

    def made_at_a_click(file_id: str) -> str:
        visitor = files._deferred_callables[file_id]["session_id"]
        return signed(execute_deferred(file_id), visitor)

    vars(files).update(
        add=lambda *args, **kwargs: signed(add(*args, **kwargs), seats.visitor_id()),
        execute_deferred=made_at_a_click,
    )


@dataclass(frozen=True)
class Guard:
    """Names each new browser, and refuses an address that was not signed for the one asking."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request = Request(scope)
        browser, is_guarded = request.cookies.get(COOKIE), scope["path"].startswith(GUARDED)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if is_guarded:
                    headers["Cache-Control"] = "no-store"  # Or a proxy could hand it to others.
                elif not browser:
                    cookie = f"{COOKIE}={token_urlsafe()}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        app = self.app
        if is_guarded and not (browser and _is_signed_for(browser, request)):
            app = PlainTextResponse(GONE, 404)
        await app(scope, receive, with_headers)


def _is_signed_for(browser: str, request: Request) -> bool:
    expected = _signature(request.scope["path"], browser)
    return access.is_same(request.query_params.get("for", ""), expected)


def _signature(path: str, browser: str) -> str:
    return access.derived(repr((path, browser)))
