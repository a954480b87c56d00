import asyncio
import math

import pytest

from chat_nb import Chat, ChatError, ToolCall, Usage, tool
from chat_nb.middleware import Budget
from chat_nb.models import Scripted
from tests.support import Recorder, assert_provider_accepts


async def work(seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return "Worked"


@pytest.mark.parametrize(
    ("tokens", "status", "model_calls"),
    [(0, "aborted", 0), (29, "aborted", 1), (30, "aborted", 1), (59, "aborted", 2), (60, None, 2)],
)
def test_tokens_add_up_and_no_call_starts_once_they_are_spent(tokens, status, model_calls):
    model = Scripted([ToolCall("work"), Usage(20, 10)], ["Done", Usage(25, 5)])
    chat = Chat(model, tools=[work], middleware=[Budget(tokens=tokens)])
    run = chat.ask("Go")
    assert (run.status, len(model.requests)) == (status or "finished", model_calls)
    assert run.reason == (status and f"over the budget of {tokens} tokens")
    assert_provider_accepts(chat.messages)


def test_an_agent_tools_tokens_count():
    child = Chat(Scripted(["Found", Usage(90, 20)])).as_tool(name="child")
    model = Scripted([ToolCall("child", {"task": "Look"})], "Done")
    run = Chat(model, tools=[child], middleware=[Budget(tokens=100)]).ask("Go")
    assert (run.reason, len(model.requests)) == ("over the budget of 100 tokens", 1)


def test_the_call_that_is_one_too_many_does_not_run_and_each_run_starts_afresh():
    def count() -> None:
        ran.append(True)

    ran, recorder = [], Recorder()
    stack = [Budget(tool_calls=2), recorder]
    chat = Chat(Scripted([ToolCall("count")]), tools=[count], middleware=stack)
    for total in (2, 4):
        assert chat.ask("Go").reason == "over the budget of 2 tool calls"
        assert len(ran) == total
    assert recorder.ends == ["on_abort"] * 2
    assert_provider_accepts(chat.messages)


async def timed(*turns):
    tools = [work, tool(work, name="gated", needs_approval=True)]
    chat = Chat(Scripted(*turns), tools=tools, middleware=[Budget(seconds=10)])
    async with chat.stream("Go") as stream:
        async for _ in stream:
            pass
    return stream.run, asyncio.get_running_loop().time()


@pytest.mark.parametrize("wait", [math.inf, ToolCall("work", {"seconds": 60}), ToolCall("gated")])
def test_seconds_run_out_in_any_wait(virtual, wait):
    run, ended = virtual(timed(["So far", wait]))
    assert (run.reason, run.text, ended) == ("over the budget of 10 s", "So far", 10)


def test_a_run_that_ends_in_time_leaves_no_timer(virtual):
    async def scenario():
        run, _ = await timed([9, "Done"])
        return run, [t for t in asyncio.get_running_loop()._scheduled if not t.cancelled()]

    run, timers = virtual(scenario())
    assert (run.status, timers) == ("finished", [])


@pytest.mark.parametrize(
    "limits", [{}, {"tokens": -1}, {"tool_calls": True}, {"seconds": "5"}, {"seconds": math.nan}]
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(ChatError, match=r"needs a limit|must be a number, 0 or more"):
        Budget(**limits)
