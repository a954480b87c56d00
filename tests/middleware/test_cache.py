import threading

import pytest

from chat_nb import Chat, ChatError, Middleware, ToolCall
from chat_nb.middleware import ToolCache
from chat_nb.models import Scripted
from tests.support import results


class Shop:
    def __init__(self, *middleware):
        self.middleware, self.ran = middleware, []

    def find(self, order: int, full: bool = False) -> dict:
        self.ran.append(order)
        if order < 0:
            raise LookupError("No such order.")
        return {"order": order, "notes": []}

    def lock(self, order: int) -> object:
        self.ran.append("lock")
        return threading.Lock()

    def call(self, order, name="find", **more):
        """In a chat of its own. Returns what the model read."""
        model = Scripted([ToolCall(name, {"order": order, **more})], "Done")
        chat = Chat(model, tools=[self.find, self.lock], middleware=self.middleware)
        chat.ask("Go")
        return results(chat)[0]


def test_only_the_same_tool_with_the_same_arguments_is_a_hit():
    shop = Shop(ToolCache())
    first, other, again = shop.call(1), shop.call(2), shop.call(1)
    shop.call(1, full=True)
    assert first == again != other
    assert shop.ran == [1, 2, 1]


def test_the_order_of_arguments_does_not_matter():
    shop = Shop()
    spellings = ('{"order": 1, "full": true}', '{"full":true,"order":1}')
    model = Scripted(*([ToolCall("find", args)] for args in spellings), "Done")
    run = Chat(model, tools=[shop.find], middleware=[ToolCache()]).ask("Go")
    assert shop.ran == [1]
    assert [c.effect for c in run.hooks if c.hook == "on_before_tool_call"] == ["passed", "changed"]


def test_a_failure_and_a_result_that_cannot_be_copied_are_not_kept():
    shop = Shop(ToolCache())
    for _ in range(2):
        shop.call(-1)
        shop.call(1, "lock")
    assert shop.ran == [-1, "lock", -1, "lock"]


@pytest.mark.parametrize(
    ("tools", "runs"), [(["find"], 1), ("find", 1), ([Shop().find], 1), (["lock"], 2), ([], 2)]
)
def test_only_the_listed_tools_are_cached(tools, runs):
    shop = Shop(ToolCache(tools))
    shop.call(1)
    shop.call(1)
    assert len(shop.ran) == runs


def test_a_result_expires_and_a_hit_does_not_prolong_it():
    cache = ToolCache(ttl=60)
    shop, runs = Shop(cache), []
    for now in (0, 59, 60, 119):
        cache._clock = lambda now=now: now
        shop.call(1)
        runs.append(len(shop.ran))
    assert runs == [1, 1, 2, 2]


def test_the_least_recently_used_goes_and_clear_forgets_all():
    cache = ToolCache(max_size=2)
    shop = Shop(cache)
    for order in (1, 2, 1, 3, 1, 2):
        shop.call(order)
    cache.clear()
    shop.call(1)
    assert shop.ran == [1, 2, 3, 2, 1]


def test_a_later_hook_cannot_change_what_is_kept():
    class Annotate(Middleware):
        def on_after_tool_call(self, ctx, outcome):
            outcome.result["notes"].append("seen")

    shop = Shop(ToolCache(), Annotate())
    assert {shop.call(1) for _ in range(3)} == {'{"order":1,"notes":["seen"]}'}


def test_another_middlewares_answer_is_not_taken_for_the_tools():
    class Guard(Middleware):
        closed = True

        def on_before_tool_call(self, ctx, call):
            return call.skip("Closed") if self.closed else None

    shop = Shop(ToolCache(), guard := Guard())
    assert shop.call(1) == "Closed"
    guard.closed = False
    assert shop.call(1) == '{"order":1,"notes":[]}'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tools": 60}, "Did you mean ttl"),
        ({"tools": [60]}, "is not a tool"),
        ({"ttl": "1h"}, "ttl must be a number"),
        ({"max_size": 0}, "1 or more"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, message):
    with pytest.raises(ChatError, match=message):
        ToolCache(**arguments)
