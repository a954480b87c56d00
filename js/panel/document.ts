// The `panel` topic, as chat_nb/_view/panel writes it.
//
//   status, current      the turn that holds up the rest, or else the last
//   incidents            ids, in the order shown; `incident:ID` is a Card and `budgets:ID` its Budgets
//   resumes              the incident whose turn can be resumed
//   waiting              Waits
//   roots                run ids, newest first; `node:ID` is a Node, `children:ID` more run ids,
//                        `text:ID` its latest words and `figures:ID` its tokens and time
//   earlier              how many turns are left out

export interface Card {
  run: string;
  agent: string | null;
  cause: string;
  /** The incident's status, or `parked` or `detached` while it is held up. */
  state: string;
  /** Whether its budgets show without unfolding it. */
  bars: boolean;
  kind: "retry" | "continue";
  started: number;
  attempts: string;
  reason: string | null;
  why: string;
  kept: string;
  details: [heading: string, text: string][];
}

export interface Budgets {
  meters: { name: string; share: number | null; text: string }[];
  next_attempt: string | null;
}

export interface Waits {
  run: string;
  calls: [verb: string, name: string][];
}

export interface Node {
  name: string;
  task: string;
  status: string;
  note: string | null;
  opens: boolean;
  tags?: string[];
  reason?: string | null;
  child?: string | null;
  stops?: boolean;
  reattaches?: boolean;
}
