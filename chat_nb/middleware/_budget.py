"""Stops a run that has spent too much."""

import asyncio

from chat_nb._engine.context import Context
from chat_nb._engine.errors import UsageError
from chat_nb._engine.middleware import EndInfo, Middleware
from chat_nb._engine.model import ToolCall, Usage
from chat_nb.middleware._limits import check_limit


class Budget(Middleware):
    """Stops a run that goes over any of these limits. `run.reason` says which.

    `tokens` counts input and output, agent tools included, as models report them: after each call.
    The call that would exceed `tool_calls` does not run. `seconds` counts every kind of wait.
    """

    def __init__(
        self,
        *,
        tokens: int | None = None,
        tool_calls: int | None = None,
        seconds: float | None = None,
    ) -> None:
        if tokens is tool_calls is seconds is None:
            raise UsageError("Budget needs a limit: tokens=, tool_calls= or seconds=.")
        check_limit("tokens", tokens)
        check_limit("tool_calls", tool_calls)
        check_limit("seconds", seconds)
        self._tokens, self._tool_calls, self._seconds = tokens, tool_calls, seconds
        self._optional_hooks = ("on_before_tool_call",) if tool_calls is None else ()

    def setup(self, ctx: Context) -> None:
        if self._seconds is not None:
            # A timer, because no hook is called while the model is silent or a tool runs.
            reason = f"over the budget of {self._seconds:g} s"
            loop = asyncio.get_running_loop()
            ctx.state["timer"] = loop.call_later(self._seconds, ctx.abort, reason)

    def on_iteration(self, ctx: Context) -> None:
        self._check_tokens(ctx, about_to_spend=1)

    def on_usage(self, ctx: Context, usage: Usage) -> None:
        self._check_tokens(ctx, about_to_spend=0)

    def on_before_tool_call(self, ctx: Context, call: ToolCall) -> None:
        ctx.state["calls"] = ctx.state.get("calls", 0) + 1
        if self._tool_calls is not None and ctx.state["calls"] > self._tool_calls:
            noun = "tool call" if self._tool_calls == 1 else "tool calls"
            ctx.abort(f"over the budget of {self._tool_calls:,} {noun}")

    def on_finish(self, ctx: Context, info: EndInfo) -> None:
        if timer := ctx.state.get("timer"):
            timer.cancel()

    on_abort = on_error = on_finish

    def _check_tokens(self, ctx: Context, about_to_spend: int) -> None:
        spent = ctx.usage.total_tokens if ctx.usage else 0
        if self._tokens is not None and spent + about_to_spend > self._tokens:
            ctx.abort(f"over the budget of {self._tokens:,} tokens")
