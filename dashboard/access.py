"""Who may do what. The owner is whoever has opened the link with the token."""

import hmac
import os
from dataclasses import dataclass
from secrets import token_urlsafe

import streamlit as st
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fvlc_core.data.images import MAX_MEGABYTES
from fvlc_core.errors import FvlcError
from fvlc_core.models.registry import Sharing, list_models, published_models, sharing_of

SHORTEST_TOKEN = 16
REMEMBERED_SECONDS = 30 * 24 * 3600
# Taken out of the environment, so that no child process inherits it.
GIVEN = os.environ.pop("FVLC_TOKEN", "").strip()
TOKEN = GIVEN or token_urlsafe(24)


def derived(purpose: str) -> str:
    """A secret that only this server can work out."""
    return hmac.new(TOKEN.encode(), purpose.encode(), "sha256").hexdigest()


# Cookies ignore ports, so each server names its own.
COOKIE, PROOF = f"fvlc-{derived('name')[:8]}", derived("owner")


def check_token() -> None:
    if len(TOKEN) < SHORTEST_TOKEN:
        raise FvlcError(f"FVLC_TOKEN must have at least {SHORTEST_TOKEN} characters.")


def is_owner() -> bool:
    return is_same(st.context.cookies.get(COOKIE, ""), PROOF)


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
    if "token" in request.query_params:
        url = request.url.remove_query_params("token")
        place = "/" + url.path.lstrip("/\\") + f"?{url.query}" * bool(url.query)
        response = RedirectResponse(place, 303, {"Cache-Control": "no-store"})
        # A "+" that was pasted into the address arrives as a space.
        if is_same(request.query_params["token"].replace(" ", "+"), TOKEN.replace(" ", "+")):
            secure = request.headers.get("x-forwarded-proto", url.scheme) == "https"
            response.set_cookie(COOKIE, PROOF, REMEMBERED_SECONDS, secure=secure, httponly=True)
        return response
    # Streamlit has one limit on uploads, which must fit the owner's zips.
    if request.method == "PUT" and not is_same(request.cookies.get(COOKIE, ""), PROOF):
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > (MAX_MEGABYTES + 1) * 2**20:
            return PlainTextResponse(f"The limit is {MAX_MEGABYTES} MB.", 413)
    return None


def is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
