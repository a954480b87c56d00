import { useClient } from "../core/context";
import type { Doc } from "../core/doc";
import { Trouble, useCommand, useFocusHandover } from "../ui/Action";
import type { Lane, Site } from "./model";

interface Point {
  id: string;
  middleware: string | null;
  hook: string | null;
  when: boolean;
}

/** Breakpoints belong to the chat and not to a journal, so no patch announces a change. */
function useChange(run: string) {
  const client = useClient();
  const { start, trouble } = useCommand();
  const change = (name: string, args: object) =>
    start(async () => {
      await client.request(name, { run, ...args });
      await client.sync();
    });
  return { change, trouble, live: client.link === "live" };
}

/** Toggles the breakpoint before one hook of one middleware. */
export function BreakHere(props: { run: string; doc: Doc; site: number; compact?: boolean }) {
  const { run, doc, site, compact } = props;
  const { change, trouble, live } = useChange(run);
  const points = doc.get<Point[] | null>("breaks");
  const { hook, lane: index } = doc.get<Site[]>("sites")?.[site] ?? { hook: "", lane: -1 };
  const lane = doc.get<Lane[]>("lanes")?.[index];
  if (!live || !points || !lane || lane.foreign || hook === "deferred") return null;
  const point = points.find((p) => p.middleware === lane.name && p.hook === hook && !p.when);
  const name = `Break before ${lane.name}.${hook}`;
  return (
    <>
      <button
        type="button"
        class={compact ? "cn-tl-break" : "cn-tl-break cn-button"}
        aria-pressed={point !== undefined}
        aria-label={compact ? name : undefined}
        title={name}
        onClick={() =>
          point
            ? change("remove_breakpoint", { point: point.id })
            : change("add_breakpoint", { site })
        }
      >
        {!compact && "Break here"}
      </button>
      <Trouble text={trouble} />
    </>
  );
}

/** Every breakpoint of the chat, those set in Python included. */
export function Breakpoints({ run, doc }: { run: string; doc: Doc }) {
  const points = doc.get<Point[] | null>("breaks");
  if (!points?.length || useClient().link !== "live") return null;
  return (
    <div class="cn-row cn-tl-strip">
      <span class="cn-muted">Breaks before</span>
      {points.map((point) => (
        <Chip key={point.id} run={run} point={point} />
      ))}
    </div>
  );
}

function Chip({ run, point }: { run: string; point: Point }) {
  const { change, trouble } = useChange(run);
  const name = `${point.middleware ?? "*"}.${point.hook ?? "*"}${point.when ? " when…" : ""}`;
  return (
    <>
      <button
        ref={useFocusHandover<HTMLButtonElement>()}
        type="button"
        class="cn-tl-chip cn-mono"
        aria-label={`Remove the breakpoint before ${name}`}
        title="Remove this breakpoint"
        onClick={() => change("remove_breakpoint", { point: point.id })}
      >
        {name} ✕
      </button>
      <Trouble text={trouble} />
    </>
  );
}
