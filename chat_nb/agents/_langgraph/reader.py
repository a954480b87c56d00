"""From a graph's stream to a model's output."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ag_ui.core import ReasoningMessageContentEvent, ToolCallResultEvent
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langgraph.prebuilt import ToolNode

from chat_nb._engine.foreign import AgentHost
from chat_nb._engine.model import Output, ToolCall, Usage
from chat_nb.agents._base import as_text
from chat_nb.agents._langgraph.history import messages_in
from chat_nb.agents._langgraph.rewire import NODE_HOOKS


class Reader:
    """Text is shown as models stream it. Tool calls and results are shown once they are in the
    graph's state, as is any message that no model streamed."""

    def __init__(
        self, graph: Any, host: AgentHost, earlier: list[BaseMessage], calls: dict[str, ToolCall]
    ) -> None:
        self.open_calls = dict(calls)
        self._resumed_calls = set(calls)
        self._host = host
        self._tool_nodes = {"tools"} | {
            name for name, node in graph.nodes.items() if isinstance(node.bound, ToolNode)
        }
        self._earlier = set(map(_key, earlier))
        self._shown: dict[str, str] = {}  # by message id, the text of the messages in the state
        self._streamed: dict[str | None, list[str]] = defaultdict(list)
        self._queues: dict[str, list[AIMessageChunk]] = {}  # by task; only the first is shown
        self._usage: dict[str | None, Usage] = {}
        self._speaking: str | None = None
        self._spoke = False
        self._state: Any = None

    def read(self, path: tuple[str, ...], mode: str, data: Any) -> Iterator[Output]:
        if mode == "messages":
            yield from self._read_model(*data)
        elif not self._in_tool(path):
            yield from self._read_update(data) if mode == "updates" else self._read_state(data)
            if mode == "values" and not path:
                self._state = data

    def finish(self) -> Iterator[Output]:
        """A graph that has said nothing has its result in its state."""
        yield from self._flush()
        if self._spoke:
            return
        result = self._state
        if isinstance(result, dict):
            rest = {key: value for key, value in result.items() if key != "messages"}
            result = result.get("structured_response", rest)
        if result:
            yield as_text(result)

    def _in_tool(self, path: Any) -> bool:
        return any(step.partition(":")[0] in self._tool_nodes for step in path)

    def _read_model(self, message: BaseMessage, metadata: dict[str, Any]) -> Iterator[Output]:
        if not isinstance(message, AIMessage):
            return
        task = metadata["langgraph_checkpoint_ns"]
        in_hook = metadata["langgraph_node"].rpartition(".")[2] in NODE_HOOKS
        hidden = in_hook or "lc_internal_call" in metadata or self._in_tool(task.split("|"))
        if isinstance(message, AIMessageChunk) and not hidden:
            self._queues.setdefault(task, []).append(message)
            yield from self._drain()
        if used := message.usage_metadata:
            total = self._usage.get(message.id, Usage(0, 0))
            self._usage[message.id] = total + Usage(used["input_tokens"], used["output_tokens"])
        if message.id in self._usage and getattr(message, "chunk_position", "last") == "last":
            yield self._usage.pop(message.id)

    def _drain(self) -> Iterator[Output]:
        """Nodes that run at once take turns, so that their words are not shuffled together."""
        for task, queue in list(self._queues.items()):
            chunks, queue[:] = queue[:], []
            for chunk in chunks:
                self._streamed[chunk.id].append(chunk.text)
                yield from self._say(chunk)
            if not (chunks and chunks[-1].chunk_position == "last"):
                return
            del self._queues[task]

    def _flush(self) -> Iterator[Output]:
        """Give up on streams that broke off."""
        while self._queues:
            yield from self._drain()
            self._queues.pop(next(iter(self._queues), ""), None)

    def _say(self, message: AIMessage) -> Iterator[Output]:
        for block in message.content_blocks:
            if block["type"] == "reasoning" and (thought := block.get("reasoning")):
                yield ReasoningMessageContentEvent(message_id=str(message.id), delta=thought)
        if text := str(message.text):
            if self._speaking not in (None, _key(message)):
                yield "\n\n"
            self._speaking, self._spoke = _key(message), True
            yield text

    def _read_update(self, updates: dict[str, Any]) -> Iterator[Output]:
        """Results come from here because the state has them only when all of a step's are in."""
        for update in updates.values():
            for part in update if isinstance(update, list) else [update]:
                for message in messages_in(part):
                    yield from self._result(message)

    def _read_state(self, state: Any) -> Iterator[Output]:
        for message in messages_in(state):
            if isinstance(message, AIMessage) and _key(message) not in self._earlier:
                yield from self._reply(message)
            yield from self._result(message)

    def _reply(self, message: AIMessage) -> Iterator[Output]:
        key, text = _key(message), str(message.text)
        if any(call["id"] in self._resumed_calls for call in message.tool_calls):
            return  # an earlier process showed it
        if key not in self._shown:
            yield from self._flush()
            streamed = {id: "".join(pieces) for id, pieces in self._streamed.items()}
            # A node may have copied what was streamed into a message of its own.
            if key not in streamed and text not in streamed.values():
                yield from self._say(message)
            self._shown[key] = streamed.get(key, text)
            for call in message.tool_calls:
                id = call["id"] or ""
                self.open_calls[id] = ToolCall(call["name"], call["args"], id)
                yield self.open_calls[id]
        if self._shown[key] != text:
            self._host.notice("The agent changed its answer afterwards. This is what it streamed.")

    def _result(self, message: BaseMessage) -> Iterator[Output]:
        if not isinstance(message, ToolMessage) or _key(message) in self._earlier:
            return
        id = message.tool_call_id
        if self.open_calls.pop(id, None):
            self._speaking = None
            if message.status == "error":
                self._host.tool_failed(id)
            content = message.content if isinstance(message.content, str) else str(message.text)
            yield ToolCallResultEvent(message_id=f"{id}-result", tool_call_id=id, content=content)


def _key(message: BaseMessage) -> str:
    """Messages have no id in a graph that does not use `add_messages`."""
    return message.id or f"{message.type}:{message.text}"
