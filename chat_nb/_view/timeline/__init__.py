"""The hook timeline: its topic, its commands and its static form."""

from collections.abc import Callable

from chat_nb._view.document import Document
from chat_nb._view.feed import Source
from chat_nb._view.scope import Command, Scope
from chat_nb._view.turns import is_open


class TimelineSource:
    def __init__(self, scope: Scope, run_id: str) -> None:
        self._journal = scope.journal(run_id)

    def update(self, doc: Document) -> bool:
        still_open = is_open(self._journal)
        doc.put("calls", self._journal.readable()[1])
        return still_open


def static_html(scope: Scope, run_id: str) -> str:
    return f"<p>{scope.read(f'timeline:{run_id}')['calls']} hook calls</p>"


TOPICS: dict[str, Callable[[Scope, str], Source]] = {"timeline": TimelineSource}
COMMANDS: dict[str, Command] = {}
