"""The panel of incidents and agent tools: its topic, its commands and its static form."""

from collections.abc import Callable

from chat_nb._view.document import Document
from chat_nb._view.feed import Source
from chat_nb._view.scope import Command, Scope


class PanelSource:
    def __init__(self, scope: Scope, _: str) -> None:
        self._turns = scope.conversation.journals

    def update(self, doc: Document) -> bool:
        doc.put("status", self._turns[-1].status if self._turns else "idle")
        return False


def static(scope: Scope) -> tuple[str, str]:
    """HTML, and plain text."""
    status = scope.read("panel")["status"]
    return f"<p>{status}</p>", status


TOPICS: dict[str, Callable[[Scope, str], Source]] = {"panel": PanelSource}
COMMANDS: dict[str, Command] = {}
