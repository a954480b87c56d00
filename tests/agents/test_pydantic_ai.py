from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext

from chat_nb import Chat, agents
from tests.agents.builders import pydantic_agent, results


class Place(BaseModel):
    city: str


def test_deps_and_options_reach_the_agent(mock):
    def weather(ctx: RunContext[str], city: str) -> str:
        if city == "Rome":
            raise ModelRetry("Unknown city")
        return ctx.deps

    agent = agents.PydanticAI(pydantic_agent(mock, weather), deps="Rain")
    chat = Chat(agent, options={"temperature": 0.25})
    chat.ask("weather")
    assert sorted(results(chat).values()) == [False, True] and "Rain" in results(chat)
    assert mock.requests()[-1]["temperature"] == 0.25
    assert "reasoning" not in [message.role for message in chat.messages]


def test_structured_output_is_the_answer(mock):
    run = Chat(agents.PydanticAI(pydantic_agent(mock, output_type=Place))).ask("extract")
    assert run.text == '```json\n{\n  "city": "Oslo"\n}\n```'


def test_reasoning_is_kept_apart(mock):
    chat = Chat(agents.PydanticAI(pydantic_agent(mock)))
    chat.ask("think")
    assert [message.content for message in chat.messages] == ["think", "Let me see", "Yes."]
