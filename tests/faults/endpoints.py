"""Loopback servers that do what an HTTP library would not let the simulator do."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(handle):
    """Calls `handle(socket)` in a thread for each connection, and gives the port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def splice(one, other):
    """Relay both ways until either side ends."""

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65_536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=copy, args=(other, one), daemon=True).start()
    copy(one, other)


def exchange(port, request):
    """Send these very bytes, and give all that comes back."""
    with socket.create_connection(("127.0.0.1", port), 20) as connection:
        reply = b""
        with suppress(ConnectionError):
            connection.sendall(request)
            while data := connection.recv(65_536):
                reply += data
        return reply
