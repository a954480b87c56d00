import type { ComponentChildren } from "preact";

export type Tone = "blue" | "green" | "amber" | "red" | "purple" | "grey";

export function Pill(props: { tone: Tone; glyph?: string; children: ComponentChildren }) {
  return (
    <span class={`cn-pill cn-${props.tone}`} data-glyph={props.glyph}>
      {props.children}
    </span>
  );
}
