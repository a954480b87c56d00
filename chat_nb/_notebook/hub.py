"""The hub: one per kernel. It sends every chat's patches in one message, and routes commands."""

import logging
import threading
import time
from functools import cache, partial
from typing import Any
from weakref import WeakSet

from pydantic import ValidationError

from chat_nb._engine.errors import ChatError, message_of
from chat_nb._notebook import kernel
from chat_nb._notebook.inbox import Command, Inbox
from chat_nb._notebook.output import Display
from chat_nb._notebook.pages import Pages
from chat_nb._notebook.restore import all_states
from chat_nb._notebook.stage import Stage
from chat_nb._notebook.tap import Reply
from chat_nb._notebook.wire import Wire
from chat_nb._notebook.worker import Worker

COPIES_A_TICK = 5
log = logging.getLogger("chat_nb")


class Hub:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stages: dict[str, Stage] = {}
        self.wire = Wire(self._receive, self._on_states_wanted)
        self.pump = self.wire.tap.pump
        self._pages = Pages()
        self._inbox = Inbox()
        self._displays: WeakSet[Display] = WeakSet()
        self._in_cell = True
        self._worker = Worker(self._tick)
        self.wake = self._worker.wake
        if kernel.in_kernel():
            kernel.shell().events.register("pre_run_cell", self._before_cell)
            kernel.shell().events.register("post_run_cell", self._after_cell)

    def new_display(self) -> Display:
        self._displays.add(display := Display(self.wire))
        return display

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
            command = Command.model_validate(content)
        except ValidationError:
            return
        is_new, lost_reply = self._inbox.admit(command)
        if not is_new:
            if lost_reply:
                self._worker.submit(partial(self._reply, command, lost_reply))
        elif command.name == "showing":
            self._worker.submit(partial(self._on_showing, command))
        elif command.name == "copies":
            self._worker.submit(partial(self._on_copies, command))
        elif command.name == "stop":  # it only sets a flag, and must not wait behind a long fold
            self._worker.submit(partial(self._reply, command, self._carry_out(command)))
        else:
            self._worker.submit(lambda: self._reply(command, self._carry_out(command)))

    def _carry_out(self, command: Command) -> dict[str, Any]:
        try:
            if (stage := self.stages.get(command.view)) is None:
                raise ChatError("This widget has been closed. Run its cell again.")
            return {"result": stage.view.handle(command.name, command.args)}
        except Exception as error:
            if not isinstance(error, ChatError):
                log.exception("chat_nb could not carry out %s", command.name)
            return {"error": message_of(error)}

    def _reply(self, command: Command, reply: dict[str, Any]) -> None:
        self._inbox.answered(command, reply)
        self.wire.send({"reply": {"to": command.id, **reply}})
        self.wake()

    def _on_states_wanted(self, reply: Reply) -> None:
        if self._in_cell and self.stages:
            self._worker.submit(lambda: reply(*all_states()))

    def _on_copies(self, command: Command) -> None:
        """A page that has just opened says which version of each static copy it holds."""
        with self.lock:
            for display in self._displays:
                if display.id in command.args and command.args[display.id] != display.version:
                    display.publish()

    def _on_showing(self, command: Command) -> None:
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
        self._in_cell = True
        deleted = kernel.request().get("metadata", {}).get("deletedCells") or ()
        with self.lock:
            for stage in self.stages.values():
                stage.clear({*deleted, info.cell_id} - {None})
            self._sweep(spare_lent=True)

    def _after_cell(self, result: Any) -> None:
        """nbclient keeps only the updates that are made before a cell ends."""
        self._in_cell = False
        self._send_patches()
        attended, cell = kernel.attended(), kernel.cell_id()
        with self.lock:
            for stage in self.stages.values():
                for output in stage.outputs:
                    can_wait = attended and output.cell != cell
                    if output.stale and not (can_wait or output.streaming):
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
