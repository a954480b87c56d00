import { useDoc } from "../core/context";
import type { Doc } from "../core/doc";
import { Markdown } from "../markdown/Markdown";
import type { Mark } from "../markdown/marks";
import { copyFrom } from "../ui/copy";
import { Fold } from "./Fold";
import { ToolCard } from "./ToolCard";
import "./transcript.css";
import { type Head, isOpen, type Part } from "./turn";

const NO_MARKS: Mark[] = [];

/** One turn's prompt, text, reasoning, tool calls and ending. */
export function Answer({ run, onMark }: { run: string; onMark(call: number): void }) {
  const doc = useDoc(`turn:${run}`);
  const prompt = doc.get<string | null>("prompt");
  return (
    <>
      {prompt && <p class="cn-prompt">{prompt}</p>}
      {doc.get<Part[]>("parts")?.map(([key, kind]) => {
        if (kind === "tool") return <ToolCard key={key} run={run} doc={doc} part={key} />;
        const text = <Markdown key={key} read={() => source(doc, key)} onMark={onMark} />;
        if (kind === "text") return text;
        return (
          <Fold key={key} class="cn-reasoning cn-muted" summary="Reasoning">
            {text}
          </Fold>
        );
      })}
      <Ending doc={doc} />
    </>
  );
}

function source(doc: Doc, key: string) {
  const head = doc.get<Head>("head");
  return {
    text: doc.get<string>(key) ?? "",
    marks: doc.get<Mark[]>(`${key}.marks`) ?? NO_MARKS,
    complete: !(head && isOpen(head.status)) || doc.get<Part[]>("parts")?.at(-1)?.[0] !== key,
  };
}

function Ending({ doc }: { doc: Doc }) {
  const head = doc.get<Head>("head");
  const failure = head?.failure;
  return (
    <>
      {head?.status === "running" && !doc.get("parts") && (
        <p class="cn-ending cn-muted">
          {head.label === "Queued" ? "Waiting for its turn…" : "Waiting for the model…"}
        </p>
      )}
      {head?.ending && (
        <p class="cn-ending cn-muted" data-glyph={head.status === "aborted" ? "■" : "↻"}>
          {head.ending}
        </p>
      )}
      {failure && (
        <div class="cn-remark cn-red">
          <b>{failure.type}</b> {failure.message}
          {failure.traceback && (
            <Fold class="cn-traceback" summary="Traceback">
              <pre class="cn-pre">{failure.traceback}</pre>
            </Fold>
          )}
        </div>
      )}
      {doc.get<[string, string][]>("remarks")?.map(([kind, message]) => (
        <div key={message} class={`cn-remark ${kind === "problem" ? "cn-red" : "cn-blue"}`}>
          <b>{kind === "problem" ? "Teardown problem" : "Note"}</b> {message}
        </div>
      ))}
    </>
  );
}

/** Copies the Markdown source of the answers of `docs`. */
export function CopyButton({ docs, kind }: { docs: Doc[]; kind: "plain" | "quiet" }) {
  const texts = (doc: Doc) => doc.get<Part[]>("parts")?.filter((part) => part[1] === "text") ?? [];
  if (!docs.some((doc) => texts(doc).length)) return null;
  const answer = (doc: Doc) =>
    texts(doc)
      .map(([key]) => doc.get<string>(key))
      .join("\n\n");
  return (
    <button
      type="button"
      class={`cn-button cn-${kind}`}
      onClick={(event) => copyFrom(event.currentTarget, docs.map(answer).join(""))}
    >
      Copy
    </button>
  );
}
