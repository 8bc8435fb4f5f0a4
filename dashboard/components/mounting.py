"""A component is a script, with any markup and style of the same name, in this folder."""

from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

FOLDER = Path(__file__).parent
SHARED = ("tab.js", "files.js", "page.js", "streamlit.js")  # The modules that components import.


def mount(name: str, data: object, key: str | None = None, **callbacks: Any) -> None:
    component = st.components.v2.component(f"fvlc_{name}", **_sources(name))
    component(key=key or name, data=data, **callbacks)


@cache
def _sources(name: str) -> dict[str, Any]:
    files = {kind: FOLDER / f"{name}.{kind}" for kind in ("html", "css", "js")}
    return {kind: file.read_text("utf-8") for kind, file in files.items() if file.is_file()}


def _send(request: Request) -> Response:
    if (name := request.path_params["name"]) not in SHARED:
        return Response(status_code=404)
    headers = {"Cache-Control": "no-cache"}
    return FileResponse(FOLDER / name, headers=headers, media_type="text/javascript")


ROUTE = Route("/scripts/{name}", _send)
