import { useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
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

const NONE: string[] = [];

function Turns() {
  const client = useClient();
  const runs = useDoc("chat").get<string[]>("turns");
  if (!runs) return <p class="cn-ending cn-muted">Nothing has been asked yet.</p>;
  // A run with no prompt continues the one before it. `NONE` spares the other turns a render.
  const turns: { first: string; later: string[] }[] = [];
  for (const run of runs) {
    const before = turns.at(-1);
    const continues = client.doc(`turn:${run}`).get("prompt") === null;
    if (before && continues) before.later = [...before.later, run];
    else turns.push({ first: run, later: NONE });
  }
  return (
    <>
      {turns.map((turn) => (
        <ChatTurn key={turn.first} {...turn} />
      ))}
    </>
  );
}

function ChatTurn({ first, later }: { first: string; later: string[] }) {
  const runs = [first, ...later];
  const inspected = useSignal<string | null>(null);
  const selected = useSignal<number | null>(null);
  const select = (run: string | null, call: number | null) => {
    inspected.value = run;
    selected.value = call;
  };
  return (
    <div class={inspected.value ? "cn-turn cn-open" : "cn-turn"}>
      <Answer runs={runs} onMark={select} />
      {runs.map((run) => {
        const open = inspected.value === run;
        return (
          <Foot key={run} run={run} open={open} toggle={() => select(open ? null : run, null)}>
            {run === runs.at(-1) && <CopyButton runs={runs} kind="quiet" />}
          </Foot>
        );
      })}
      {inspected.value && (
        <div class="cn-inset">
          <Timeline key={inspected.value} run={inspected.value} selected={selected} />
        </div>
      )}
    </div>
  );
}

interface FootProps {
  run: string;
  /** Whether the run's timeline is. */
  open: boolean;
  toggle(): void;
  children: ComponentChildren;
}

function Foot({ run, open, toggle, children }: FootProps) {
  const queued = useClient().doc(`turn:${run}`).get<Head>("head")?.label === "Queued";
  return (
    <div class="cn-row cn-foot">
      <Figures run={run} />
      <div class="cn-end">
        {queued && <StopButton run={run} />}
        <ContinueButton run={run} />
        {open && <RunActions run={run} />}
        {children}
        <button
          type="button"
          class="cn-button cn-quiet"
          data-glyph={open ? "▾" : "▸"}
          aria-expanded={open}
          onClick={toggle}
        >
          Timeline
        </button>
      </div>
    </div>
  );
}
