"""A visitor who sends the server what a browser would, and draws nothing.

Thirty real browsers would need far more of the two cores than the server does.
"""

import asyncio
import json
import re
from collections.abc import Sequence
from html import unescape
from itertools import starmap
from typing import Any
from uuid import uuid4

import httpx2
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ClientState_pb2 import ClientState
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.asyncio.client import connect
from websockets.typing import Origin, Subprotocol

PATIENCE = 300
_TLS = httpx2.create_ssl_context()  # It is never used, and slow to make for each visitor.


class Visitor:
    def __init__(self, url: str) -> None:
        self.url, self.page = url, ""
        self.headline, self.was_told_to_wait = "", False
        self.problems: list[str] = []
        self.retry: tuple[float, str] | None = None  # If the page asks to be run again.
        self._http = httpx2.AsyncClient(
            base_url=url, timeout=PATIENCE, verify=_TLS, trust_env=False
        )
        self._widgets: dict[str, Any] = {}
        self._states: dict[str, WidgetState] = {}
        self._query, self._sent = "", 0
        self._fetched: set[str] = set()

    async def join(self, assets: Sequence[str], query: str = "") -> None:
        for path in ("/", "/_stcore/health", *assets):
            (await self._http.get(path)).raise_for_status()
        self._http.headers["X-Xsrftoken"] = token = self._http.cookies["_streamlit_xsrf"]
        cookies = "; ".join(f"{name}={value}" for name, value in self._http.cookies.items())
        self._socket = await connect(
            f"{self.url.replace('http', 'ws', 1)}/_stcore/stream",
            origin=Origin(self.url),
            subprotocols=[Subprotocol("streamlit"), Subprotocol(token)],
            additional_headers={"Cookie": cookies},
            max_size=None,
            open_timeout=PATIENCE,
            ping_interval=None,
            proxy=None,
        )
        self._query = query
        await self.run()

    async def leave(self) -> None:
        await self._socket.close()
        await self._http.aclose()

    async def open(self, page: str) -> None:
        self.page, self._states, self._query = page, {}, ""
        await self.run()

    async def set(self, label: str, **value: Any) -> None:
        self._states[label] = WidgetState(id=self._widgets[label].id, **value)
        await self.run()

    async def upload(self, photos: Sequence[bytes]) -> None:
        """As components/tab.js does."""
        tab, connections = self._widgets["fvlc_keeper"], asyncio.Semaphore(3)
        session = json.loads(tab.json)["session"]
        crop = json.loads(self._widgets["fvlc_uploader"].json)["crop"]

        async def put(number: int, photo: bytes) -> dict[str, Any]:
            id, name = uuid4().hex, f"IMG_{number:04}.JPG"
            query = {"name": name, "crop": crop} | ({} if number else {"whole": "true"})
            async with connections:
                answer = await self._http.put(
                    f"/photos/{session}/{id}", content=photo, params=query
                )
            answer.raise_for_status()
            return {"id": id, "name": name, "size": len(photo)}

        files = await asyncio.gather(*starmap(put, enumerate(photos)))
        self._sent += 1
        dropped = {"kind": "dropped", "number": self._sent, "purpose": "album", "unsent": []}
        report = {"session": session, "outbox": [dropped | {"files": files, "count": len(files)}]}
        await self.set("fvlc_keeper", json_value=json.dumps({"report": report}))

    async def run(self, fragment: str = "") -> None:
        """Until the page is whole, with its images."""
        state = ClientState(page_name=self.page, query_string=self._query, fragment_id=fragment)
        state.widget_states.widgets.extend(self._states.values())
        await self._socket.send(BackMsg(rerun_script=state).SerializeToString())
        images: list[str] = []
        self.retry = self.retry if fragment else None
        while True:
            message = await self._receive()
            images += self._note(message)
            ended = message.WhichOneof("type") == "script_finished"
            if ended and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN:
                break
        for answer in await asyncio.gather(*map(self._http.get, set(images) - self._fetched)):
            answer.raise_for_status()
        self._fetched = set(images)

    async def _receive(self) -> ForwardMsg:
        message = ForwardMsg()
        message.ParseFromString(await asyncio.wait_for(self._socket.recv(False), PATIENCE))
        return message

    def _note(self, message: ForwardMsg) -> list[str]:
        """Keep what a browser would of a message, and return the images that it names."""
        element = message.delta.new_element
        match message.WhichOneof("type"), element.WhichOneof("type"):
            case "page_info_changed", _:
                self._query = message.page_info_changed.query_string
            case "auto_rerun", _:
                self.retry = message.auto_rerun.interval, message.auto_rerun.fragment_id
            case _, "html":
                if found := re.search("<h1>(.*)</h1>", element.html.body):
                    self.headline = unescape(found[1])
                self.problems += re.findall('role="alert">(.*)</p>', element.html.body)
            case _, "exception":
                self.problems.append(element.exception.message)
            case _, "progress":
                self.was_told_to_wait |= "Waiting" in element.progress.text
            case _, "imgs":
                return [image.url for image in element.imgs.imgs]
            case _, "bidi_component":
                self._widgets[element.bidi_component.component_name] = element.bidi_component
            case _, "selectbox" | "slider" | "button_group" as kind:
                widget = getattr(element, str(kind))
                self._widgets[widget.label] = widget
        return []
