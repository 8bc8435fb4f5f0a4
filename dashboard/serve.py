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
from starlette.formparsers import MultiPartParser
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from streamlit import net_util

from fvlc_core import config, storage
from fvlc_core.data.images import MAX_MEGABYTES
from fvlc_core.errors import FvlcError
from fvlc_core.jobs.queue import supervised

from . import access, addresses, network, tidying, uploads
from .theme import STREAMLIT_THEME

OPEN_FILES = 10_240  # The most that macOS is sure to grant, whatever its hard limit says.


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
    _use(device)
    _raise_open_file_limit()
    print(
        "Loading the model. Only the first start downloads its encoder (600 MB).", file=sys.stderr
    )
    with ExitStack() as worker:
        if not no_worker:  # It starts now, on a core that the loading leaves idle.
            worker.enter_context(supervised("fvlc_core.jobs.worker:work"))
        for_others = host not in config.LOOPBACK or bool(public_url)

        @asynccontextmanager
        async def lifespan(_: st.App) -> AsyncIterator[None]:
            addresses.sign_streamlits_files()
            _announce(network.own_url(host, port), for_others, no_browser)
            task = asyncio.create_task(tidying.keep_tidy())
            with worker:  # After a signal, Uvicorn ends the process before `run` returns.
                yield
            task.cancel()

        _loaded(seats, for_others, lifespan).run(
            config=streamlit_config(host, port, network.joining)
        )


def _use(device: str) -> None:
    """Make it what "auto" means, for every page and for the worker, which inherits it."""
    from fvlc_core.encoders.devices import VARIABLE, choose_device

    os.environ[VARIABLE] = str(choose_device(device))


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
    from . import app, photo_uploads, report, warming
    from .seats import ROOM

    ROOM.seats = seats
    warming.first_page()
    if for_others:
        warming.everything()
    gc.freeze()  # A collection of garbage would otherwise walk all of torch.
    keep_private()
    middleware = list(map(Middleware, [access.Gate, addresses.Guard, photo_uploads.Intake]))
    # Streamlit's scripts are 8 MB a phone, which is slow on a room's shared Wi-Fi.
    middleware += [Middleware(GZipMiddleware, compresslevel=1)] * for_others
    return st.App(
        app.main,
        lifespan=lifespan,
        routes=[report.ROUTE],
        middleware=middleware,
        on_script_error=app.explain_error,
    )


def streamlit_config(host: str, port: int, public: Sequence[str] = ()) -> dict[str, object]:
    config = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": "",  # Under another, no address would be guarded.
        "server.headless": True,
        "server.fileWatcherType": "none",
        "server.maxUploadSize": uploads.OWNER_MEGABYTES,
        "runner.postScriptGC": False,  # `tidying` does it, far less often.
        "server.disconnectedSessionTTL": 2 * tidying.GRACE_SECONDS,
        "browser.gatherUsageStats": False,
        "client.showErrorDetails": "none",
        "client.showErrorLinks": False,
        # A table's own CSV export would write a name such as "=1+1" as a formula.
        "client.disableDataExport": True,
        "client.toolbarMode": "viewer",
        "logger.level": "warning",
        "logger.hideWelcomeMessage": True,
        **STREAMLIT_THEME,
    }
    if host in config.LOOPBACK:
        # Or any web page could reach this server by pointing its own name at 127.0.0.1.
        config["server.allowedHosts"] = [
            *config.LOOPBACK,
            *(urlsplit(u).hostname for u in public),
        ]
    return config


def keep_private() -> None:
    """Close two leaks for which Streamlit has no setting."""
    # Uploads over 1 MB would pass through a temporary file.
    MultiPartParser.spool_max_size = 2 * MAX_MEGABYTES * 2**20
    # A request from an unknown origin would make it ask outside hosts for this machine's address.
    for look_up in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, look_up, lambda: None)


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
