import { useSignal } from "@preact/signals";
import { useClient, useDoc } from "../core/context";
import { RunActions, Timeline } from "../timeline";
import { Answer, CopyButton } from "../transcript/Answer";
import {
  ContinueButton,
  Figures,
  LiveControls,
  StatusPill,
  StopButton,
  Title,
} from "../transcript/Header";
import { Pending } from "../transcript/Pending";
import { Scroller } from "../transcript/Scroller";
import type { Head } from "../transcript/turn";
import { Pill } from "../ui/Pill";
import { Composer } from "./Composer";
import "./chat.css";

/** Every turn of a chat, and a box to type in. */
export function Conversation({ composer = true }: { composer?: boolean }) {
  const about = useDoc("about");
  const current = useDoc("chat").get<string | null>("current");
  return (
    <>
      <div class="cn-bar">
        {current ? (
          <StatusPill run={current} />
        ) : (
          <span role="status">
            <Pill tone="grey">Ready</Pill>
          </span>
        )}
        <Title
          name={about.get("name")}
          model={about.get("model")}
          scripted={about.get("scripted")}
        />
        <div class="cn-end">{current && <LiveControls run={current} />}</div>
      </div>
      <div class="cn-chat">
        <Scroller follow>
          <Turns />
        </Scroller>
      </div>
      {current && <Pending run={current} />}
      {composer && <Composer />}
    </>
  );
}

function Turns() {
  const turns = useDoc("chat").get<string[]>("turns");
  if (!turns) return <p class="cn-ending cn-muted">Nothing has been asked yet.</p>;
  return (
    <>
      {turns.map((run, index) => (
        <ChatTurn key={run} run={run} next={turns[index + 1]} />
      ))}
    </>
  );
}

function ChatTurn({ run, next }: { run: string; next?: string }) {
  const doc = useClient().doc(`turn:${run}`);
  const inspected = useSignal<string | null>(null);
  const open = inspected.value !== null;
  const selected = useSignal<number | null>(null);
  const select = (marked: string, call: number) => {
    inspected.value = marked;
    selected.value = call;
  };
  return (
    <div class={open ? "cn-turn cn-open" : "cn-turn"}>
      <Answer run={run} next={next} onMark={select} />
      <div class="cn-row cn-foot">
        <Figures run={run} />
        <div class="cn-end">
          {doc.get<Head>("head")?.label === "Queued" && <StopButton run={run} />}
          <ContinueButton run={run} />
          {open && <RunActions run={run} />}
          <CopyButton run={run} kind="quiet" />
          <button
            type="button"
            class="cn-button cn-quiet"
            data-glyph={open ? "▾" : "▸"}
            aria-expanded={open}
            onClick={() => {
              inspected.value = open ? null : run;
              selected.value = null;
            }}
          >
            Timeline
          </button>
        </div>
      </div>
      {inspected.value && (
        <div class="cn-inset">
          <Timeline key={inspected.value} run={inspected.value} selected={selected} />
        </div>
      )}
    </div>
  );
}
