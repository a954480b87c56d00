import { signal } from "@preact/signals";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Client, type Link } from "./client";
import type { Patch } from "./doc";

const snapshot = (n: number, text: string, open = true): Patch => ({
  topic: "t",
  n,
  open,
  state: { text },
});
const append = (n: number, text: string): Patch => ({
  topic: "t",
  n,
  open: true,
  ops: [["+", "text", text]],
});

async function following(first: Patch) {
  const link = signal<Link>("live");
  const request = vi.fn(async (): Promise<Patch[]> => []).mockResolvedValueOnce([first]);
  const client = new Client({ link, request });
  const unfollow = client.follow("t");
  await vi.advanceTimersByTimeAsync(0);
  request.mockClear();
  return { client, request, link, unfollow, text: () => client.doc("t").get("text") };
}

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a repeated patch is applied once", async () => {
  const { client, text } = await following(snapshot(7, "a"));
  client.receive([append(8, "b"), append(8, "b"), append(9, "c")]);
  expect(text()).toBe("abc");
});

test("a repeated snapshot changes no signal", async () => {
  const whole = (): Patch => ({ topic: "t", n: 7, open: false, state: { text: ["a"] } });
  const { client, text } = await following(whole());
  const before = text();
  client.receive([whole()]);
  expect(text()).toBe(before);
});

test("a gap is asked for, and nothing past it shows meanwhile", async () => {
  const { client, request, text } = await following(snapshot(7, "a"));
  request.mockResolvedValueOnce([append(8, "b"), append(9, "c")]);
  client.receive([append(9, "c")]);
  expect(text()).toBe("a");
  await vi.advanceTimersByTimeAsync(0);
  expect(request).toHaveBeenCalledExactlyOnceWith("sync", { have: { t: 7 } });
  expect(text()).toBe("abc");
});

test("the loss of the last patch is made good after a silence", async () => {
  const { request, text } = await following(snapshot(7, "a"));
  request.mockResolvedValueOnce([{ ...append(8, "b"), open: false }]);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(text()).toBe("ab");
  expect(request).toHaveBeenCalledOnce();
});

test("an echo of a later number reveals a loss in a settled topic", async () => {
  const { client, request } = await following(snapshot(7, "a", false));
  client.receive([{ topic: "t", n: 7, open: false }]);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(request).not.toHaveBeenCalled();
  client.receive([{ topic: "t", n: 8, open: false }]);
  await vi.advanceTimersByTimeAsync(0);
  expect(request).toHaveBeenCalledOnce();
});

test("a run that is silent for an hour is asked about less and less", async () => {
  const { request } = await following(snapshot(7, "a"));
  await vi.advanceTimersByTimeAsync(3_600_000);
  expect(request.mock.calls.length).toBeLessThan(130);
});

test("nothing is asked once the kernel or the view is gone", async () => {
  const [first, second] = [await following(snapshot(1, "")), await following(snapshot(1, ""))];
  first.link.value = "gone";
  second.unfollow();
  await vi.advanceTimersByTimeAsync(60_000);
  expect(first.request).not.toHaveBeenCalled();
  expect(second.request).not.toHaveBeenCalled();
});

test("topics followed together are asked for in one command", async () => {
  const { client, request } = await following(snapshot(7, "a"));
  for (let i = 0; i < 500; i++) client.follow(`turn:${i}`);
  await vi.advanceTimersByTimeAsync(0);
  expect(request).toHaveBeenCalledOnce();
});
