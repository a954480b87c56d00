import { useSignal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { Refusal } from "../panel/server";

const AFTER_FAILURE_MS = 3000;
const HIDDEN_MS = 5000;

/** Call `ask` again and again, each time after the wait that it returns. Gives its last failure. */
export function usePoll(ask: () => Promise<number>): string {
  const trouble = useSignal("");
  useEffect(() => {
    let mounted = true;
    const poll = async () => {
      while (mounted) {
        let wait = AFTER_FAILURE_MS;
        try {
          wait = await ask();
          trouble.value = "";
        } catch (error) {
          trouble.value = explain(error);
        }
        await pause(document.hidden ? HIDDEN_MS : wait);
      }
    };
    poll();
    return () => {
      mounted = false;
    };
  }, []);
  return trouble.value;
}

/** A tab that comes back into view does not wait for the rest of it. */
function pause(ms: number): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    document.addEventListener("visibilitychange", end);
  });
}

function explain(error: unknown): string {
  if (!(error instanceof Refusal)) return "The Jupyter server does not answer. Trying again…";
  return error.message === "Forbidden" ? "Reload this page to log in again." : error.message;
}
