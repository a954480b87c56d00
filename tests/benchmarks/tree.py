"""A hundred agent tools streaming at once, in real JupyterLab under the server's default limits."""

import statistics
import sys

from playwright.sync_api import expect

from tests.benchmarks.measures import PRESS_MS, MainThread
from tests.browser.harness import jupyterlab
from tests.browser.panels import AGENTS
from tests.browser.widgets import button, status

CHILDREN = 100
CHUNKS_A_SECOND = 30
SECONDS = 4
ROUNDS = 5
FRAME_TARGET_MS = 50
STOP_TARGET_MS = 250
DROPPED = "IOPub message rate exceeded"

SETUP = f"""
{AGENTS}
closed = []

async def read(request):
    try:
        for n in range(10**9):
            yield f"word{{n}} "
            await asyncio.sleep({1 / CHUNKS_A_SECOND})
    finally:
        closed.append(time.time())

class Watch(Middleware):
    def on_chunk(self, ctx, chunk): ...

reader = Chat(read, name="reader", middleware=[Watch()]).as_tool()
model = delegating("reader", *(f"page {{n}}" for n in range({CHILDREN})))
"""
ONE_WIDGET_EACH = f"""
import ipywidgets
labels = [ipywidgets.Label() for _ in range({CHILDREN})]
display(ipywidgets.VBox(labels))

async def write(label):
    for n in range({CHUNKS_A_SECOND * (SECONDS + 2)}):
        label.value = f"word{{n}}"
        await asyncio.sleep({1 / CHUNKS_A_SECOND})

await asyncio.sleep(2)
await asyncio.gather(*map(write, labels))
"""
LISTEN = """
window.heard?.stop();
const numbers = {};
const listen = (_, {header, content}) => {
    heard.messages += header.msg_type === "comm_msg";
    for (const [view, patches] of Object.entries(content.data?.content?.patches ?? {})) {
        for (const {topic, n, ops} of patches) {
            const key = view + topic;
            if (ops && key in numbers) heard.lost += Math.max(0, n - numbers[key] - 1);
            if (!(n < numbers[key])) numbers[key] = n;
        }
    }
};
const click = (event) => { heard.click = performance.timeOrigin + event.timeStamp };
kernel.iopubMessage.connect(listen);
addEventListener("click", click, true);
const stop = () => {
    kernel.iopubMessage.disconnect(listen);
    removeEventListener("click", click, true);
};
window.heard = {messages: 0, lost: 0, stop};
"""
WATCH_FRAMES = """
const frame = () => new Promise(requestAnimationFrame);
const times = [await frame()], before = heard.messages;
while (times.at(-1) - times[0] < 1000 * arg) times.push(await frame());
return [times.slice(1).map((time, i) => time - times[i]), (heard.messages - before) / arg];
"""


def frames(nb):
    """The 95th percentile of the time between frames, and all the figures in words."""
    main_thread = MainThread(nb.page)
    gaps, rate = nb.js(WATCH_FRAMES, SECONDS)
    busy = 1000 * main_thread.seconds() / sum(gaps)
    main_thread.close()
    usual = sorted(gaps)[int(0.95 * len(gaps))]
    words = f"frames {usual:.0f} ms apart (95th percentile), worst {max(gaps):.0f} ms"
    return usual, f"{words}; page {busy:.0%} busy; {rate:.0f} messages a second"


def baseline(lab):
    nb = lab.open(SETUP, ONE_WIDGET_EACH)
    nb.run(0)
    nb.js(LISTEN)
    nb.start(1)
    expect(nb.output(1)).to_contain_text("word")
    _, words = frames(nb)
    dropped = DROPPED in lab.server.log.read_text()
    print(f"Baseline, an ipywidgets label for each child: {words}; the server dropped: {dropped}")
    nb.close()


def one_round(nb):
    """Frames while all stream, the time to stop them, and what never reached the page."""
    nb.start(1, 2)
    panel = nb.widget(1)
    expect(status(panel)).to_have_text("Running")
    texts = panel.locator('[role="group"] .cn-pn-latest')
    expect(texts.last).to_contain_text("word30")
    expect(texts).to_have_count(CHILDREN)
    usual, words = frames(nb)
    button(panel.locator(".cn-bar"), "Stop").click(delay=PRESS_MS)
    nb.wait()
    expect(panel.locator('[role="treeitem"][data-status="aborted"]')).to_have_count(CHILDREN + 1)
    closed = nb.value("closed")
    assert len(closed) == CHILDREN
    last_words = nb.value("[child.text.split()[-1] for child in run.children]")
    behind = sum(map(str.__ne__, (t.split()[-1] for t in texts.all_text_contents()), last_words))
    return usual, words, 1000 * max(closed) - nb.page.evaluate("heard.click"), behind


def tree(lab, name, options):
    chat = f"closed.clear(); chat = Chat(model, tools=[reader], {options}); chat.panel"
    nb = lab.open(SETUP, chat, "run = chat.ask('Read them all')")
    nb.run(0)
    nb.js(LISTEN)
    usual, words, stops, behind = zip(*(one_round(nb) for _ in range(ROUNDS)), strict=True)
    lost = nb.page.evaluate("heard.lost") + sum(behind)
    dropped = DROPPED in lab.server.log.read_text()
    nb.close()
    median = statistics.median(usual)
    print(f"{CHILDREN} children {name}: {words[usual.index(median)]} (target {FRAME_TARGET_MS} ms)")
    print(f"  Patches lost or nodes left behind: {lost}; the server dropped: {dropped} (target 0)")
    print(
        f"  Stop to the last stream closing: median {statistics.median(stops):.0f} ms, "
        f"worst {max(stops):.0f} ms (target {STOP_TARGET_MS} ms)"
    )
    quick = median <= FRAME_TARGET_MS and statistics.median(stops) <= STOP_TARGET_MS
    return quick and not (lost or dropped)


def main():
    with jupyterlab() as lab:
        met = [
            tree(lab, "in memory", ""),
            tree(lab, "with a store", "name=str(time.time()), store='chats.db'"),
        ]
        baseline(lab)  # last, because it sets off the server's limit
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
