import type { Signal } from "@preact/signals";
import { useDoc } from "../core/context";

/** `selected` is the index of a hook call. The transcript sets it when a mark is clicked. */
export function Timeline({ run, selected }: { run: string; selected: Signal<number | null> }) {
  const calls = useDoc(`timeline:${run}`).get<number>("calls");
  return (
    <div class="cn-bar" data-selected={selected.value}>
      <b>Hooks</b> {calls} calls
    </div>
  );
}

/** The buttons that the timeline adds to a run's header. */
export function RunActions(_: { run: string }) {
  return null;
}
