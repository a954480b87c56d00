"""All that a run is told before it begins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chat_nb._engine.foreign import ForeignAgent
from chat_nb._engine.model import Model
from chat_nb._engine.tools import Tool

if TYPE_CHECKING:
    from chat_nb._engine.run import Run


@dataclass(frozen=True)
class Plan:
    model: Model | ForeignAgent
    system: Sequence[str] = ()
    tools: Sequence[Tool] = ()
    middleware: Sequence[object] = ()
    options: dict[str, Any] = field(default_factory=dict)
    max_iterations: int = 20
    sequential: bool = False
    teardown_timeout: float = 5.0


class Keeper:
    """Looks after one run when things go wrong. This one lets them."""

    stall_timeout = math.inf
    on_screen = False
    """Whether a widget shows the run, so that notices need not be logged."""

    async def wake(self, run: Run) -> None:
        """Before the run's first step. Raising fails the run."""

    async def retry(self, run: Run, error: Exception) -> None:
        """A model call failed. Return to have it made again."""
        raise error

    def park(self, run: Run) -> None:
        """The run waits for a person."""

    def adopt(self, run: Run, call_id: str) -> Tool | None:
        """What picks up a call that an earlier process started, if anything can."""
        return None

    async def host_is_closing(self) -> bool:
        """Whether an interrupt was the start of a shutdown that the run should outlive."""
        return False

    async def settle(self, run: Run, detached: bool) -> None:
        """The last word before the journal is closed or left open."""
