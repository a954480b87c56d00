// The baseline. For each line "CHUNKS MIDDLEWARE" it streams one answer, and prints the CPU seconds.
import { createInterface } from "node:readline";
import { chat } from "@tanstack/ai";

function adapter(chunks) {
  const ids = { runId: "run", threadId: "thread" };
  const messageId = "message";
  return {
    kind: "text",
    name: "words",
    model: "words",
    async *chatStream() {
      yield { type: "RUN_STARTED", ...ids };
      yield { type: "TEXT_MESSAGE_START", messageId, role: "assistant" };
      for (let n = 0; n < chunks; n++) {
        yield { type: "TEXT_MESSAGE_CONTENT", messageId, delta: `w${n} ` };
      }
      yield { type: "TEXT_MESSAGE_END", messageId };
      yield { type: "RUN_FINISHED", ...ids, finishReason: "stop" };
    },
  };
}

for await (const line of createInterface({ input: process.stdin })) {
  const [chunks, count] = line.split(" ").map(Number);
  const middleware = Array.from({ length: count }, (_, n) => ({ name: `m${n}`, onChunk() {} }));
  const messages = [{ role: "user", content: "Go" }];
  const began = process.cpuUsage();
  let received = 0;
  const options = { adapter: adapter(chunks), threadId: "thread", messages, middleware };
  for await (const chunk of chat(options)) {
    if (chunk.type === "TEXT_MESSAGE_CONTENT") received++;
  }
  const { user, system } = process.cpuUsage(began);
  if (received !== chunks) throw new Error(`${received} of ${chunks} chunks arrived`);
  console.log((user + system) / 1e6);
}
