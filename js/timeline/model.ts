/** The shapes that Python sends, and how each effect looks. */
import type { Tone } from "../ui/Pill";

export interface Lane {
  name: string;
  foreign: boolean;
}

export interface Site {
  lane: number;
  hook: string;
  where: string;
}

/** `count` calls that are alike, of which `first` is the index of the first. */
export type Mark = [
  start: number,
  end: number,
  site: number,
  code: number,
  count: number,
  first: number,
];

export interface Span {
  kind: string;
  start: number;
  end?: number;
  label: string;
  about?: string;
  state?: string;
  ref?: number | string;
  first?: number;
}

export interface Tally {
  calls: number;
  time: number;
  /** How many calls had each effect, and the first that did. */
  effects: Partial<Record<Look, [count: number, call: number]>>;
}

export interface Change {
  path: string;
  /** It is a chunk's text, whose edges matter. */
  text?: boolean;
  pieces: [sign: "=" | "-" | "+", text: string][];
}

/** What the detail pane shows. */
export type Picked =
  { kind: "call"; call: number } | { kind: "model"; call: number } | { kind: "paused" } | null;

const EFFECTS = ["passed", "changed", "dropped", "raised", "aborted", "cancelled", "hung"] as const;
export type Effect = (typeof EFFECTS)[number];
export type Look = Effect | "blocked" | "printed" | "unreached";

export const effectOf = (code: number): Effect => EFFECTS[code & 0x3f] ?? "passed";
export const blocked = (code: number): boolean => (code & 0x80) !== 0;

/** Each differs from the others in shape and in words, not in colour alone. */
export const LOOKS: Record<Look, { glyph: string; tone: Tone; words: string }> = {
  passed: { glyph: "○", tone: "grey", words: "passed on" },
  changed: { glyph: "◆", tone: "purple", words: "changed" },
  dropped: { glyph: "✕", tone: "red", words: "dropped" },
  raised: { glyph: "▲", tone: "red", words: "raised" },
  aborted: { glyph: "■", tone: "red", words: "stopped the run" },
  cancelled: { glyph: "□", tone: "amber", words: "cut short" },
  hung: { glyph: "▼", tone: "red", words: "hung" },
  blocked: { glyph: "▬", tone: "amber", words: "blocked the loop" },
  printed: { glyph: "¶", tone: "grey", words: "printed" },
  unreached: { glyph: "⊘", tone: "grey", words: "never reached" },
};

export const isTeardown = (hook: string): boolean => hook === "on_abort" || hook === "on_error";
