"""What becomes of a journal that a process left open."""

from typing import Any

from chat_nb._engine.errors import ChatError, describe
from chat_nb._engine.journal import Journal
from chat_nb._recovery.incident import from_note
from chat_nb._recovery.recoverer import gave_up

_DETACHING = ("shutdown", "takeover")


def owed_ending(journal: Journal) -> dict[str, Any] | None:
    """How to close a journal whose ending was decided, but whose process died in teardown.

    None means that the turn is to go on. A run that was stopped never comes back.
    """
    transcript = journal.transcript
    stop, outcome, incident = transcript.stop, transcript.outcome, transcript.incident
    if stop and stop["explicit"]:
        return {"status": "aborted", "reason": stop["reason"]}
    if transcript.detached or (stop and stop["reason"] in _DETACHING):
        return None
    if outcome:
        return dict(outcome)
    if stop:
        return {"status": "aborted", "reason": stop["reason"]}
    if incident and incident["status"] == "exhausted":
        failure = describe(ChatError(gave_up(from_note(incident))))
        return {"status": "error", "reason": incident["reason"], "failure": failure}
    return None


def cause_of(journal: Journal) -> str:
    stop = journal.transcript.stop
    return "detached" if stop and stop["reason"] == "takeover" else "crash"
