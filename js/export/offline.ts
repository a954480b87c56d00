import { signal } from "@preact/signals";
import type { Link, Transport } from "../core/client";
import type { Patch } from "../core/doc";
import type { Mark } from "../timeline/model";

/** What an exported page carries in place of a kernel. */
export interface Recording {
  run: string;
  patches: Patch[];
  answers: Record<string, unknown>;
}

const LEFT_OUT =
  "This page does not hold that. Export the run as .jsonl and open it with chat_nb.load.";

function keyOf(name: string, args: Record<string, unknown>): string {
  const keys = Object.keys(args).sort();
  return [name, ...keys.map((key) => args[key])].join(" ");
}

export function offline({ patches, answers }: Recording): Transport {
  async function request(name: string, given: object): Promise<unknown> {
    const args = given as Record<string, unknown>;
    if (name === "sync") {
      const have = args.have as Record<string, number | null>;
      return patches.filter(({ topic }) => have[topic] === null);
    }
    if (name === "hook_marks") {
      const { run, start, end } = given as { run: string; start: number; end: number };
      const marks = answers[keyOf(name, { run })] as Mark[];
      return { start, end, marks: marks.filter((mark) => mark[1] >= start && mark[0] <= end) };
    }
    const answer = answers[keyOf(name, args)];
    if (answer === undefined) throw new Error(LEFT_OUT);
    return answer;
  }
  return { link: signal<Link>("offline"), request };
}
