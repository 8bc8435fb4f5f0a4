"""`fvlc serve`: Streamlit with safe settings, started once the first answer is ready."""

import asyncio
import gc
import os
import sys
import webbrowser
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from threading import Timer
from typing import Any
from urllib.parse import quote, urlsplit

import segno
import streamlit as st
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware

from fvlc_core import config, storage
from fvlc_core.errors import FvlcError
from fvlc_core.jobs.queue import supervised

from . import access, cleanup, internals, network

OPEN_FILES = 10_240  # The most that macOS is sure to grant, whatever its hard limit says.
OWNER_MEGABYTES = 2000  # An upload is held in memory, twice over at its peak.
BATCH_SECONDS = 0.04  # About as long as a page takes that needs no encoding.
THEME = {
    "theme.baseFontSize": 17,
    "theme.metricValueFontSize": "1.4rem",
    "theme.baseRadius": "0.6rem",
    "theme.light.primaryColor": "#5646c8",
    "theme.light.backgroundColor": "#fdfdff",
    "theme.light.secondaryBackgroundColor": "#f0eff8",
    "theme.light.textColor": "#1d1b2e",
    "theme.light.borderColor": "#d9d7e8",
    "theme.dark.primaryColor": "#6d5de6",
    "theme.dark.backgroundColor": "#14131d",
    "theme.dark.secondaryBackgroundColor": "#23212f",
    "theme.dark.textColor": "#efeef8",
    "theme.dark.borderColor": "#3a374d",
}


def run(
    host: str,
    port: int,
    public_url: str | None,
    seats: int,
    no_browser: bool,
    no_worker: bool,
    device: str,
) -> None:
    public_url = public_url or os.environ.get("FVLC_PUBLIC_URL")
    network.check_free(host, port)
    network.joining[:] = network.join_urls(host, port, public_url)
    if seats < 1:
        raise FvlcError("--seats must be 1 or more.")
    access.check_token()
    storage.database("jobs")  # A wrong URL is reported now, not on the Train page.
    _share(device)
    _raise_open_file_limit()
    print(
        "Loading the model. Only the first start downloads its encoder (800 MB).", file=sys.stderr
    )
    with ExitStack() as worker:
        if not no_worker:  # It starts now, on a core that the loading leaves idle.
            worker.enter_context(supervised("fvlc_core.jobs.worker:work"))
        for_others = host not in config.LOOPBACK or bool(public_url)

        @asynccontextmanager
        async def lifespan(_: st.App) -> AsyncIterator[None]:
            internals.sign_media(access.signed)
            _announce(network.own_url(host, port), for_others, no_browser)
            task = asyncio.create_task(cleanup.keep_clean())
            with worker:  # After a signal, Uvicorn ends the process before `run` returns.
                yield
            task.cancel()

        _loaded(seats, for_others, lifespan).run(
            config=streamlit_config(host, port, network.joining)
        )


def _share(device: str) -> None:
    """Visitors take fair turns at it. It becomes what "auto" means, here and in the worker."""
    from fvlc_core.encoders import devices

    from .batcher import Batcher

    os.environ[devices.VARIABLE] = str(devices.choose_device(device))
    devices.scheduler = Batcher()


def _raise_open_file_limit() -> None:
    """Each phone opens about seven connections, and macOS allows a process 256 files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _loaded(seats: int, for_others: bool, lifespan: Callable[[st.App], Any]) -> st.App:
    # Imported here so that a busy port is reported before the wait for torch.
    from .. import app, report
    from ..components import mounting
    from ..session import photos
    from . import warmup
    from .seats import ROOM

    ROOM.seats = seats
    warmup.first_page()
    if for_others:
        warmup.everything()
    gc.freeze()  # A collection of garbage would otherwise walk all of torch.
    internals.send_in_batches(BATCH_SECONDS)
    internals.ask_no_other_host()
    middleware = [Middleware(access.Gate), Middleware(access.Guard)]
    if for_others:  # Streamlit's scripts are 8 MB a phone, which is slow on a room's shared Wi-Fi.
        middleware.append(Middleware(GZipMiddleware, compresslevel=1))
    return st.App(
        app.main,
        lifespan=lifespan,
        routes=[report.ROUTE, photos.ROUTE, mounting.ROUTE],
        middleware=middleware,
        on_script_error=app.explain_error,
    )


def streamlit_config(host: str, port: int, public: Sequence[str] = ()) -> dict[str, object]:
    settings = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": "",  # Under another, no address would be guarded.
        "server.headless": True,
        "server.fileWatcherType": "none",
        "server.maxUploadSize": OWNER_MEGABYTES,
        "global.disableWidgetStateDuplicationWarning": True,  # A widget is given its value twice.
        "runner.postScriptGC": False,  # `cleanup` does it, far less often.
        "server.disconnectedSessionTTL": 2 * cleanup.GRACE_SECONDS,
        "browser.gatherUsageStats": False,
        "client.showErrorDetails": "none",
        "client.showErrorLinks": False,
        # A table's own CSV export would write a name such as "=1+1" as a formula.
        "client.disableDataExport": True,
        "client.toolbarMode": "viewer",
        "logger.level": "warning",
        "logger.hideWelcomeMessage": True,
        **THEME,
    }
    if host in config.LOOPBACK:
        # Or any web page could reach this server by pointing its own name at 127.0.0.1.
        settings["server.allowedHosts"] = [
            *config.LOOPBACK,
            *(urlsplit(u).hostname for u in public),
        ]
    return settings


def _announce(url: str, for_others: bool, no_browser: bool) -> None:
    print(f"FVLC Studio is at {url} (Ctrl+C stops it).")
    if network.joining:
        print(f"Others join at {' or '.join(network.joining)}")
        segno.make_qr(network.joining[0]).terminal(compact=True)
    elif for_others:
        print("This machine is on no network. Join one, and start again, so that others can join.")
    # A host's logs are read by more people than its settings are.
    token = "<FVLC_TOKEN>" if access.GIVEN else quote(access.TOKEN)
    print(
        f"To train, open the owner's link, and keep it to yourself: {url}/?token={token}",
        flush=True,
    )
    if not no_browser:
        page = "join" if network.joining else ""
        Timer(0.2, webbrowser.open, [f"{url}/{page}?token={quote(access.TOKEN)}"]).start()
