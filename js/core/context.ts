import { createContext } from "preact";
import { useContext, useLayoutEffect } from "preact/hooks";
import type { Client } from "./client";
import type { Doc } from "./doc";

export const ClientContext = createContext<Client>(undefined as never);

export function useClient(): Client {
  return useContext(ClientContext);
}

/** The document of `topic`, kept up to date while the component is mounted. It starts empty. */
export function useDoc(topic: string): Doc {
  const client = useClient();
  useLayoutEffect(() => client.follow(topic), [client, topic]);
  return client.doc(topic);
}
