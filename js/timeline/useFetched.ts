import { useEffect, useRef, useState } from "preact/hooks";
import { useClient } from "../core/context";

export interface Fetched<T> {
  /** The latest answer, which may be to an earlier question. */
  value?: T;
  error?: string;
}

/**
 * The result of a command, asked for again when its arguments or `version` change.
 * One request is in flight at a time, so a slow kernel is never asked faster than it answers.
 */
export function useFetched<T>(name: string, args: object | null, version?: unknown): Fetched<T> {
  const client = useClient();
  const [fetched, setFetched] = useState<Fetched<T>>({});
  const line = useRef<{ busy: boolean; next: object | null }>({ busy: false, next: null }).current;

  async function drain(): Promise<void> {
    line.busy = true;
    for (let asked = line.next; asked; asked = line.next) {
      line.next = null;
      try {
        setFetched({ value: await client.request<T>(name, asked) });
      } catch (error) {
        setFetched({ error: (error as Error).message });
      }
    }
    line.busy = false;
  }

  useEffect(() => {
    line.next = args;
    if (!line.busy) void drain();
  }, [JSON.stringify(args), version]);
  return fetched;
}
