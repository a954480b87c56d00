"""The hub: one per kernel. It sends every chat's patches in one message, and routes commands."""

import logging
import threading
import time
from functools import cache, partial
from typing import Any

from pydantic import BaseModel, ValidationError

from chat_nb._engine.errors import ChatError, message_of
from chat_nb._notebook import kernel
from chat_nb._notebook.pages import Pages
from chat_nb._notebook.stage import Stage
from chat_nb._notebook.wire import Wire
from chat_nb._notebook.worker import Worker

REMEMBERED_COMMANDS = 100_000
COPIES_A_TICK = 5
log = logging.getLogger("chat_nb")


class _Command(BaseModel, strict=True):
    page: str
    n: int
    view: str
    name: str
    args: dict[str, Any]


class Hub:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stages: dict[str, Stage] = {}
        self.wire = Wire(self._receive)
        self.pump = self.wire.tap.pump
        self._pages = Pages()
        self._seen: dict[tuple[str, int], None] = {}
        self._seen_lock = threading.Lock()
        self._worker = Worker(self._tick)
        self.wake = self._worker.wake
        if kernel.in_kernel():
            kernel.shell().events.register("pre_run_cell", self._before_cell)
            kernel.shell().events.register("post_run_cell", self._after_cell)

    def flush(self, topic: str | None = None) -> None:
        """Send what is new now, and with it the static copies of `topic`."""
        self._send_patches()
        with self.lock:
            for stage in self.stages.values():
                for output in stage.outputs:
                    if output.topic == topic:
                        output.refresh()
        self.wake()

    def _tick(self) -> bool:
        busy = self._send_patches()
        now = time.monotonic()
        with self.lock:
            stale = [o for stage in self.stages.values() for o in stage.outputs if o.stale]
            for output in [output for output in stale if output.due(now)][:COPIES_A_TICK]:
                output.refresh()
            if busy and self._is_running() and self._pages.roll_call(now):
                self.wire.send({"roll_call": True})
                self._count_viewers()
        return busy or bool(stale)

    def _is_running(self) -> bool:
        """Silence means that a page has gone only if its answer would have got through."""
        feeds = (feed for stage in self.stages.values() for feed in stage.view.feeds.values())
        return self.wire.tap.always_hears and any(feed.open for feed in feeds)

    def _send_patches(self) -> bool:
        now, patches = time.monotonic(), {}
        with self.lock:
            stages = list(self.stages.values())
            for stage in stages:
                if due := stage.broadcast.due(now):
                    patches[stage.id] = due
                for output in stage.outputs:
                    output.notice(stage.broadcast.changed, now)
            if patches:
                self.wire.send({"patches": patches})
            statuses = [pair for stage in stages for pair in stage.statuses()]
            busy = any(stage.broadcast.busy for stage in stages)
        for widget, status in statuses:  # outside the lock, because observers are user code
            widget.set_trait("status", status)
        return busy

    def _receive(self, content: Any) -> None:
        """Called on any thread, and once for each route by which a command came."""
        try:
            command = _Command.model_validate(content)
        except ValidationError:
            return
        with self._seen_lock:
            if (command.page, command.n) in self._seen:
                return
            self._seen[command.page, command.n] = None
            if len(self._seen) > REMEMBERED_COMMANDS:
                del self._seen[next(iter(self._seen))]
        if command.name == "showing":
            self._worker.submit(partial(self._on_showing, command))
        elif command.name == "stop":  # it only sets a flag, and must not wait behind a long fold
            self._worker.submit(partial(self._reply, command, self._carry_out(command)))
        else:
            self._worker.submit(lambda: self._reply(command, self._carry_out(command)))

    def _carry_out(self, command: _Command) -> dict[str, Any]:
        try:
            if (stage := self.stages.get(command.view)) is None:
                raise ChatError("This widget has been closed. Run its cell again.")
            return {"result": stage.view.handle(command.name, command.args)}
        except Exception as error:
            if not isinstance(error, ChatError):
                log.exception("chat_nb could not carry out %s", command.name)
            return {"error": message_of(error)}

    def _reply(self, command: _Command, reply: dict[str, Any]) -> None:
        self.wire.send({"reply": {"to": f"{command.page}:{command.n}", **reply}})
        self.wake()

    def _on_showing(self, command: _Command) -> None:
        widgets = command.args.get("widgets")
        if isinstance(widgets, list):
            with self.lock:
                self._pages.report(command.page, list(map(str, widgets)))
                self._count_viewers()

    def _count_viewers(self) -> None:
        showing = self._pages.showing()
        for stage in self.stages.values():
            stage.count_viewers(showing)

    def _before_cell(self, info: Any) -> None:
        deleted = kernel.request().get("metadata", {}).get("deletedCells") or ()
        with self.lock:
            for stage in self.stages.values():
                stage.clear({*deleted, info.cell_id} - {None})
            self._sweep(spare_lent=True)

    def _after_cell(self, result: Any) -> None:
        """nbclient keeps only the updates that are made before a cell ends."""
        self._send_patches()
        with self.lock:
            for stage in self.stages.values():
                for output in stage.outputs:
                    if output.stale and not output.streaming:
                        output.refresh()
            self._sweep(spare_lent=False)

    def _sweep(self, spare_lent: bool) -> None:
        showing = self._pages.showing()
        empty = [stage for stage in self.stages.values() if not stage.sweep(showing, spare_lent)]
        for stage in empty:
            del self.stages[stage.id]
            stage.close()
        if empty:
            self.wire.send({"closed": [stage.id for stage in empty]})


@cache
def the_hub() -> Hub:
    return Hub()
