"""Who may do and see what. The owner is whoever has opened the link with the token.

The address of a picture or a download answers only the browser that it was made for. A cookie names
the browser, and the address carries a signature of its path and that name. So one that is copied,
logged or passed on gives nothing to anyone else.
"""

import hmac
import os
from dataclasses import dataclass
from secrets import token_urlsafe

import streamlit as st
from starlette.datastructures import URL, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fvlc_core.data.images import MAX_MEGABYTES
from fvlc_core.errors import FvlcError
from fvlc_core.models.registry import Sharing, list_models, published_models, sharing_of

from . import internals

MIN_TOKEN_LENGTH = 16
REMEMBERED_SECONDS = 30 * 24 * 3600
# Taken out of the environment, so that no child process inherits it.
GIVEN = os.environ.pop("FVLC_TOKEN", "").strip()
TOKEN = GIVEN or token_urlsafe(24)

BROWSER_COOKIE = "fvlc-browser"
STALE = "stale-link"  # In the address, for the page to say.
GUARDED = ("/media/", "/report/")
GONE = "This address is out of date, or was made for another browser. Reload the page."


def _derived(purpose: str) -> str:
    """A secret that only this server can work out."""
    return hmac.new(TOKEN.encode(), purpose.encode(), "sha256").hexdigest()


# Cookies ignore ports, so each server names its own.
OWNER_COOKIE = f"fvlc-{_derived('name')[:8]}"
PROOF = _derived("owner")


def check_token() -> None:
    if len(TOKEN) < MIN_TOKEN_LENGTH:
        raise FvlcError(f"FVLC_TOKEN must have at least {MIN_TOKEN_LENGTH} characters.")


def is_owner() -> bool:
    return _is_same(st.context.cookies.get(OWNER_COOKIE, ""), PROOF)


def visible_models() -> list[str]:
    return list_models() if is_owner() else published_models()


def may_see_photos(model: str) -> bool:
    return is_owner() or sharing_of(model) == Sharing.WITH_PHOTOS


@dataclass(frozen=True)
class Gate:
    """Swaps the token for a cookie before any page loads, so it never stays in the address bar."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = _answer(Request(scope)) if scope["type"] == "http" else None
        await (answer or self.app)(scope, receive, send)


def _answer(request: Request) -> Response | None:
    if request.url.path.rstrip("/") == "/explain":  # The first page has no path of its own.
        return _redirect(request.url.replace(path="/"))
    if "token" in request.query_params:
        url = request.url.remove_query_params("token")
        # A "+" that was pasted into the address arrives as a space.
        if not _is_same(request.query_params["token"].replace(" ", "+"), TOKEN.replace(" ", "+")):
            return _redirect(url.include_query_params(**{STALE: 1}))
        response = _redirect(url)
        secure = request.headers.get("x-forwarded-proto", url.scheme) == "https"
        response.set_cookie(OWNER_COOKIE, PROOF, REMEMBERED_SECONDS, secure=secure, httponly=True)
        return response
    # Streamlit has one limit on uploads, which must fit the owner's zips.
    if request.method == "PUT" and not _is_same(request.cookies.get(OWNER_COOKIE, ""), PROOF):
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > (MAX_MEGABYTES + 1) * 2**20:
            return PlainTextResponse(f"The limit is {MAX_MEGABYTES} MB.", 413)
    return None


def _redirect(url: URL) -> Response:
    location = "/" + url.path.lstrip("/\\") + (f"?{url.query}" if url.query else "")
    return RedirectResponse(location, 303, {"Cache-Control": "no-store"})


def signed(path: str, visitor: str) -> str:
    browser = internals.cookies_of(visitor).get(BROWSER_COOKIE, "")
    return f"{path}?for={_signature(path, browser)}"


@dataclass(frozen=True)
class Guard:
    """Names each new browser, and refuses an address that was not signed for the one asking."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request = Request(scope)
        browser, is_guarded = request.cookies.get(BROWSER_COOKIE), scope["path"].startswith(GUARDED)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if is_guarded:
                    headers["Cache-Control"] = "no-store"  # Or a proxy could hand it to others.
                elif not browser:
                    cookie = f"{BROWSER_COOKIE}={token_urlsafe()}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        app = self.app
        if is_guarded and not (browser and _is_signed_for(browser, request)):
            app = PlainTextResponse(GONE, 404)
        await app(scope, receive, with_headers)


def _is_signed_for(browser: str, request: Request) -> bool:
    expected = _signature(request.scope["path"], browser)
    return _is_same(request.query_params.get("for", ""), expected)


def _signature(path: str, browser: str) -> str:
    return _derived(repr((path, browser)))


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
