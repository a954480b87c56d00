"""Agents as their own libraries' users build them, and a middleware that watches a run."""

import asyncio

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from openai import AsyncOpenAI
from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from chat_nb import Middleware

KEY = "sk-agent-0123456789"
# These clients are never closed, so they must not keep connections alive.
CLIENT = {"api_key": KEY, "max_retries": 0, "default_headers": {"connection": "close"}}


def chat_model(server):
    return ChatOpenAI(model="m", base_url=f"{server.url}/v1", stream_usage=True, **CLIENT)


def langchain_agent(server, *tools, approve=False, middleware=(), **settings):
    review = [HumanInTheLoopMiddleware({"weather": True})] if approve else []
    settings |= {"system_prompt": "Own prompt.", "middleware": [*review, *middleware]}
    return create_agent(chat_model(server), tools, **settings)


def graph_of(*nodes, state=MessagesState, **settings):
    graph = StateGraph(state).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return graph.add_edge(START, "n0").compile(**settings)


def pydantic_agent(server, *tools, approve=False, output_type=str):
    client = AsyncOpenAI(base_url=f"{server.url}/v1", **CLIENT)
    return Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)),
        system_prompt="Own prompt.",
        tools=[Tool(tool, requires_approval=approve) for tool in tools],
        output_type=[output_type, DeferredToolRequests] if approve else output_type,
    )


def weather_tool(log, in_rome=None):
    async def weather(city: str) -> str:
        """The weather in a city."""
        log.append(city)
        if city == "Rome" and in_rome:
            await in_rome()
        return f"Sun in {city}"

    return weather


class Endings(Middleware):
    def __init__(self):
        self.seen = []

    def on_finish(self, ctx, info):
        self.seen.append(("finish", info.text))

    def on_abort(self, ctx, info):
        self.seen.append(("abort", info.text))

    def on_error(self, ctx, info):
        self.seen.append(("error", info.text))


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def results(chat):
    return {m.content: bool(m.error) for m in chat.messages if m.role == "tool"}


def spoken(body):
    """The (role, content) of each message in a request, leaving out the system's."""
    return [(m["role"], m.get("content")) for m in body["messages"] if m["role"] != "system"]
