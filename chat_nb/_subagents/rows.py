"""The row of an agent tool: what its parent noted, overruled by how the child itself ended."""

from dataclasses import dataclass
from typing import Any, Literal

from chat_nb._engine.journal import Journal

Status = Literal["starting", "running", "completed", "error", "aborted", "interrupted"]
Reason = Literal[
    "no-progress",
    "window-exceeded",
    "not-tailable",
    "inspect-timeout",
    "inspect-failed",
    "recovery-deadline",
]

_FINAL: dict[str | None, Status] = {"finished": "completed", "error": "error", "aborted": "aborted"}


@dataclass(frozen=True)
class Row:
    id: str
    """The child's run id."""
    call: str
    """The parent's tool call id."""
    name: str
    task: str
    isolated: bool
    status: Status = "starting"
    reason: Reason | None = None
    error: str | None = None
    """Why it failed or was interrupted, in plain words."""
    child_still_running: bool | None = None
    """What was observed when it was interrupted. None is unknown."""
    reattached: bool = False

    def failure(self) -> dict[str, Any]:
        """What the parent's model is told."""
        return {
            "ok": False,
            "status": self.status,
            "error": self.error,
            "retryable": self.status == "interrupted",
            "reason": self.reason,
            "child_still_running": self.child_still_running if self.reason else False,
        }


def note_row(parent: Journal, row: Row) -> None:
    parent.note("child", **vars(row))
    parent.readable()


def row_of(parent: Journal, child_id: str) -> Row:
    data = dict(parent.transcript.rows[child_id])
    if child := parent.children.get(child_id):
        transcript = child.transcript
        final = _FINAL.get(transcript.final)
        # Giving up hard cancels the child, and that abort must not hide why.
        if final and not (final == "aborted" and data["reason"] == "window-exceeded"):
            stopped = (
                f"The agent was stopped ({transcript.reason})." if final == "aborted" else None
            )
            error = transcript.failure["message"] if transcript.failure else stopped
            data.update(status=final, reason=None, error=error, child_still_running=None)
        elif data["status"] == "starting" and child.transcript.model_calls:
            data["status"] = "running"
    elif parent.closed and data["status"] == "starting":
        data.update(status="aborted", error="The agent never started.")
    return Row(**data)
