// Jupyter forgets where a display is once the page has been reloaded or its cell moved. Without
// this, whatever is said after that would be missing from the saved notebook.
import type { Manager, OutputList, Stamp } from "./models";

/** Keep the notebook's static copies up to date. Returns the version of each, by its id. */
export function keepCopiesFresh(manager: Manager): Record<string, number> {
  manager.kernel?.iopubMessage.connect((_, { header, content: { data, metadata } }) => {
    const fresh = header.msg_type === "update_display_data" && metadata?.chat_nb;
    if (!fresh) return;
    for (const [stamp, outputs, index] of copiesIn(manager)) {
      if (stamp.copy !== fresh.copy || stamp.version >= fresh.version) continue;
      outputs.set(index, { output_type: "display_data", data, metadata });
    }
  });
  return Object.fromEntries([...copiesIn(manager)].map(([{ copy, version }]) => [copy, version]));
}

function* copiesIn(manager: Manager): Generator<[Stamp, OutputList, number]> {
  for (const { outputs } of manager.context?.model?.cells ?? []) {
    for (let index = 0; outputs && index < outputs.length; index++) {
      const stamp = outputs.get(index).metadata.chat_nb;
      if (stamp) yield [stamp, outputs, index];
    }
  }
}
