import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

interface Props {
  class: string;
  summary: ComponentChildren;
  children: ComponentChildren;
}

/** Its contents cost nothing until it is opened. */
export function Fold({ class: name, summary, children }: Props) {
  const [open, setOpen] = useState(false);
  return (
    <details class={`cn-fold ${name}`} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {open && <div class="cn-folded">{children}</div>}
    </details>
  );
}
