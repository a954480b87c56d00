import pytest

from tests import servers

CALLS = [{"name": "weather", "arguments": {"city": city}} for city in ("Paris", "Rome")]
USAGE = {"prompt_tokens": 10, "completion_tokens": 2}


def answer(prompt, after_tools=None, **response):
    match = {"userMessage": prompt} | ({"hasToolResult": True} if after_tools else {})
    return {"match": match, "response": {**response, "usage": USAGE}, "chunkSize": 4}


FIXTURES = [
    answer("weather", after_tools=True, content="Sunny in both."),
    answer("weather", content="Let me look. ", toolCalls=CALLS),
    answer("hello", content="Hello to you."),
    answer("think", content="Yes.", reasoning="Let me see"),
    answer("extract", toolCalls=[{"name": "final_result", "arguments": {"city": "Oslo"}}]),
]


@pytest.fixture(scope="package")
def mock():
    agui = [{"match": {"message": "hello"}, "text": "Hello to you."}]
    with servers.aimock(FIXTURES, agui) as running:
        yield running
