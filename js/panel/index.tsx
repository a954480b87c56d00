import type { Client } from "../core/client";
import { useDoc } from "../core/context";

export function Panel() {
  return <div class="cn-bar">{useDoc("panel").get<string>("status")}</div>;
}

/** Leave a cancel request in the chat's store. Resolves to whether that was possible. */
export async function stopThroughServer(_client: Client, _run: string): Promise<boolean> {
  return false;
}
