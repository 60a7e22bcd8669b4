"""What the commands that start a server share: its port and its page."""

import argparse
import contextlib
import socket
import threading
import webbrowser
from typing import Any

from omada_jax.errors import UserError

_PAGE_PORT = 8765


def listening(host: str, port: int, flags: str = "--port") -> socket.socket:
    """Before anything loads, so that a port in use shows at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}. Give another {flags}."
        ) from None
    # Or the body of each reply would wait 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: Any, listener: socket.socket) -> None:
    import uvicorn

    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def add_page_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, help=f"default: {_PAGE_PORT} if it is free; 0 takes any that is")
    add("--no-browser", action="store_true", help="print the address, and do not open it")


def listening_for_page(port: int | None) -> socket.socket:
    """On loopback. A tab that is still open finds its server again, if the usual port is free."""
    if port is None:
        with contextlib.suppress(UserError):
            return listening("127.0.0.1", _PAGE_PORT)
    return listening("127.0.0.1", port or 0)


def run_page(app: Any, listener: socket.socket, opens_browser: bool) -> None:
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    print(f"The page is at {address}\nPress Ctrl+C to stop. No answer is lost by that.", flush=True)
    if opens_browser:  # Some browsers hold their caller until they close.
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
    run(app, listener)
