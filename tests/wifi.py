"""A proxy on loopback that drops its connections, as a classroom's Wi-Fi does."""

import socket
from contextlib import contextmanager, suppress
from threading import Thread
from urllib.parse import urlsplit


class Wifi:
    def __init__(self, server_url):
        self._server = "127.0.0.1", urlsplit(server_url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open, self._is_up, self._lost = [], True, ()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def down(self, losing=()):
        """Or, in silence, lose only "requests", "answers" or both. The cut then comes last."""
        self._is_up, self._lost = False, losing
        if not losing:
            self._cut()
        try:
            yield
        finally:
            self._cut()
            self._is_up, self._lost = True, ()

    def close(self):
        self._open.append(self._listener)
        self._cut()

    def _cut(self):
        while self._open:
            _end(self._open.pop())

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                self._open.append(client)
                if self._is_up:
                    self._open.append(server := socket.create_connection(self._server))
                    for pair in ((client, server, "requests"), (server, client, "answers")):
                        Thread(target=self._pass_on, args=pair, daemon=True).start()
                elif not self._lost:
                    _end(client)

    def _pass_on(self, source, target, kind):
        with suppress(OSError):
            while data := source.recv(2**16):
                if kind not in self._lost:
                    target.sendall(data)
        _end(source)
        _end(target)


def _end(connection):
    with suppress(OSError), connection:
        connection.shutdown(socket.SHUT_RDWR)
