import datetime
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from chat_nb._engine.model import ToolCall
from chat_nb.models import _demo
from tests.models.calls import assistant, outputs, result, text

MODEL = _demo.Demo()


@pytest.fixture(autouse=True)
def instant(monkeypatch):
    monkeypatch.setattr(_demo, "_SECONDS_PER_WORD", 0)


def tool(name, description="", **fields):
    model = create_model(name, **fields)
    schema = model.model_json_schema()
    return SimpleNamespace(name=name, description=description, parameters=schema, model=model)


class Tree(BaseModel):
    label: str
    size: Annotated[int, Field(gt=10)]


TOOLS = [
    tool("find_order", order_id=int),
    tool("refund_order", order_id=str, amount=float),
    tool("get_weather", city=str),
    tool("convert", "Change the temperature's unit.", degrees=float, to=Literal["C", "F"]),
    tool("send_email", email=str, body=str),
]


async def calls(*messages, tools=TOOLS):
    seen = await outputs(MODEL, *messages, tools=tools)
    return [(call.name, *call.args.values()) for call in seen if isinstance(call, ToolCall)]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Where is order 1042?", [("find_order", 1042)]),
        ("Refund order 1042, all 19.5 of it", [("refund_order", "1042", 19.5)]),
        ("Weather in New York and Rome?", [("get_weather", "New York"), ("get_weather", "Rome")]),
        ("order 7, and the weather in oslo", [("find_order", 7), ("get_weather", "oslo")]),
        ("A temperature of -4 in F", [("convert", -4, "F")]),
        ("Email a@b.org", [("send_email", "a@b.org", "Email a@b.org")]),
        ("Hello", [("find_order", 1)]),
    ],
)
async def test_it_calls_the_tools_that_fit_the_prompt(prompt, expected):
    assert await calls(prompt) == expected


async def test_a_follow_up_uses_the_last_tool_again():
    history = ["Weather?", assistant(None, ("a", "get_weather", "{}")), result("a", "Sun")]
    assert await calls(*history, "And in Rome?") == [("get_weather", "Rome")]


async def test_its_arguments_pass_validation():
    odd = tool("odd", tree=Tree, trees=list[Tree], day=datetime.date, on=bool, n=int | None, d=dict)
    call, _ = await outputs(MODEL, "Anything 3", tools=[odd])
    assert odd.model.model_validate(call.args).tree.size == 11


async def test_it_reports_results_and_failures():
    made = assistant(None, ("a", "find_order", "{}"), ("b", "refund_order", "{}"))
    denied = '{"error": "Denied"}'
    results = [result("a", '{"due_on": "Friday"}'), result("b", denied, error=denied)]
    answer = await text(MODEL, "Hi", made, *results, tools=TOOLS)
    assert "- **due on**: Friday" in answer
    assert "could not get an answer from `refund_order`: Denied" in answer


@pytest.mark.parametrize("prompt", ["Mail ada@example.com today", "Tell me a story"])
@pytest.mark.parametrize(
    "change",
    [str, str.upper, lambda text: text.replace("ada@example.com", "[an address]")],
    ids=["unchanged", "shouted", "redacted"],
)
async def test_it_continues_from_every_word(prompt, change):
    *chunks, _ = await outputs(MODEL, prompt)
    # The word right after a replacement is left out: nothing yet shows where that one ended.
    for count in (n for n in range(1, len(chunks)) if "@" not in chunks[n - 1]):
        partial = assistant(change("".join(chunks[:count])))
        assert await text(MODEL, prompt, partial) == "".join(chunks[count:])
