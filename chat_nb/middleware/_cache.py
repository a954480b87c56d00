"""Answers a repeated tool call from memory."""

import copy
import json
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from chat_nb._engine.context import Context
from chat_nb._engine.errors import UsageError
from chat_nb._engine.middleware import Middleware
from chat_nb._engine.model import Decision, ToolCall
from chat_nb._engine.tools import ToolOutcome, as_tools
from chat_nb.middleware._limits import check_limit


class ToolCache(Middleware):
    """Reuses the result of an earlier call of the same tool with the same arguments.

    `tools` are those to cache, by function or name: by default all. A result is kept for `ttl`
    seconds, and the least recently used goes when there are `max_size`. Failures are not kept.
    """

    _clock = staticmethod(time.monotonic)

    def __init__(
        self,
        tools: Iterable[str | Callable[..., Any]] | None = None,
        *,
        ttl: float | None = None,
        max_size: int | None = 256,
    ) -> None:
        check_limit("ttl", ttl)
        check_limit("max_size", max_size, least=1)
        self._names = None if tools is None else _names_of(tools)
        self._ttl = math.inf if ttl is None else ttl
        self._max_size = max_size or math.inf
        # On self, not in ctx.state, because outliving the run is the point of it.
        self._results: OrderedDict[str, tuple[float, Any]] = OrderedDict()

    def on_before_tool_call(self, ctx: Context, call: ToolCall) -> Decision | None:
        key = _key(call)
        entry = self._results.pop(key, None)
        if entry is None or self._clock() >= entry[0]:
            return None
        self._results[key] = entry
        return call.skip(copy.deepcopy(entry[1]))  # a later hook may change what it is given

    def on_after_tool_call(self, ctx: Context, outcome: ToolOutcome) -> None:
        ran = outcome.duration > 0  # a skipped call takes no time, and is not the tool's answer
        if outcome.ok and ran and (self._names is None or outcome.call.name in self._names):
            with suppress(Exception):  # a result that cannot be copied is not kept
                entry = self._clock() + self._ttl, copy.deepcopy(outcome.result)
                self._results[_key(outcome.call)] = entry
            if len(self._results) > self._max_size:
                self._results.popitem(last=False)

    def clear(self) -> None:
        """Forget every result."""
        self._results.clear()


def _names_of(tools: Any) -> set[str]:
    listed = [tools] if isinstance(tools, str) or callable(tools) else tools
    if not isinstance(listed, Iterable):
        raise UsageError(f"ToolCache takes a list of tools, not {tools!r}. Did you mean ttl=?")
    return {each if isinstance(each, str) else as_tools([each])[0].name for each in listed}


def _key(call: ToolCall) -> str:
    return json.dumps([call.name, call.args], sort_keys=True, default=repr)
