"""All that reaches past Streamlit's public interface. After an upgrade, look here first.

components/streamlit.js is the same for the browser's side.
"""

from collections.abc import Callable, Mapping

from streamlit import net_util
from streamlit.runtime import Runtime, runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx


def visitor_id() -> str:
    """Of the browser tab that this thread is drawing a page for."""
    context = get_script_run_ctx()
    return context.session_id if context else ""


def is_connected(visitor: str) -> bool:
    return Runtime.instance().is_active_session(visitor)


def cookies_of(visitor: str) -> Mapping[str, str]:
    client = Runtime.instance().get_client(visitor)
    return client.client_context.cookies if client and client.client_context else {}


def disconnected_visitors() -> list[str]:
    """Those whose state is still held."""
    sessions = Runtime.instance()._session_mgr.list_sessions()
    return [info.session.id for info in sessions if not is_connected(info.session.id)]


def close_session(visitor: str) -> None:
    runtime = Runtime.instance()
    if info := runtime._session_mgr.get_session_info(visitor):
        runtime.close_session(visitor)
        info.session.session_state.clear()  # Streamlit's loop holds on to the last that it served.


def forget_uploads() -> None:
    """The current visitor's files, which Streamlit holds even after their widget has gone."""
    if context := get_script_run_ctx():
        context.uploaded_file_mgr.remove_session_files(context.session_id)


def sign_media(sign: Callable[[str, str], str]) -> None:
    """Pass the address of every `st.image` and `st.download_button` through sign(path, visitor)."""
    files = Runtime.instance().media_file_mgr
    add, execute_deferred = files.add, files.execute_deferred

    def made_at_a_click(file_id: str) -> str:
        visitor = files._deferred_callables[file_id]["session_id"]
        return sign(execute_deferred(file_id), visitor)

    vars(files).update(
        add=lambda *args, **kwargs: sign(add(*args, **kwargs), visitor_id()),
        execute_deferred=made_at_a_click,
    )


def send_in_batches(seconds: float) -> None:
    """A browser draws the whole page again for each batch of elements, so fewer are faster."""
    vars(runtime)["MESSAGE_FLUSH_INTERVAL_SECS"] = seconds


def ask_no_other_host() -> None:
    """A request from an unknown origin would make Streamlit look up this machine's address."""
    for look_up in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, look_up, lambda: None)
