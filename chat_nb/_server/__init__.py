"""The Jupyter Server extension: a page that shows the chats in a store, with no kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: ServerApp) -> None:
    from chat_nb._server.handlers import routes

    server.web_app.add_handlers(".*$", routes(server))  # type: ignore[no-untyped-call]
