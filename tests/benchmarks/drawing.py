"""What streaming Markdown costs the browser, beside `display(Markdown(...))`, in JupyterLab."""

import asyncio
import itertools
import re
import sys
import time
from typing import NamedTuple

from chat_nb import Chat, Middleware
from tests.benchmarks.measures import MainThread, check
from tests.browser.harness import jupyterlab

LAST_TOKEN = "THE-END"
SECTION = """## Step {n}: check the order

The **warehouse** confirmed order {n} on Monday, and the courier *should* collect it within two
working days. Shipping and insurance are paid by the sender, unless the order says not. Write to
ana@example.com if `status` has not changed, or see [the guide](https://example.com/guide).

Most delays come from an address that the courier cannot match. When that happens the parcel goes
back to the depot, where it waits for a week before it is returned, and nobody is told unless they
have asked for updates. It is worth checking the address before anything else.

- Look up the order by its **number**
- Compare the address with the one on file
- Ask for a new label if they differ

```python
def total(order, rate=0.2):
    # Tax applies to goods only.
    goods = sum(item.price for item in order.items)
    return round(goods * (1 + rate) + {n}, 2)
```

| Item | Count | Price |
|---|--:|--:|
| Tea | {n} | 4.50 |
| Cake | 2 | 7.25 |

> Keep the receipt until the parcel has arrived.

"""
# Once only: the baseline typesets every formula again at each update, and would never catch up.
OPENING = "Shipping costs $5 and insurance $10.\n\nThe total is $x_1 + 15$.\n\n"
COUNT_BYTES = """
window.received = 0;
window.WebSocket = class extends WebSocket {
    constructor(...args) {
        super(...args);
        this.addEventListener("message", ({data}) => (received += data.byteLength ?? data.length));
    }
};
"""
WATCH_FOR_LAST_TOKEN = """
window.painted = new Promise((resolve) => {
    const holdsIt = (node) => node.textContent.includes(arg);
    const observer = new MutationObserver((changes) => {
        const nodes = changes.flatMap((c) => c.type === "childList" ? [...c.addedNodes] : c.target);
        if (!nodes.some(holdsIt)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
    });
    const outputs = panel.content.widgets[2].outputArea.node;
    observer.observe(outputs, {subtree: true, childList: true, characterData: true});
});
"""
last_token_at = []


async def tokens(count, rate):
    """Words with the space after them, at `rate` a second."""
    sections = itertools.chain([OPENING], (SECTION.format(n=n) for n in itertools.count(1)))
    words = (word for section in sections for word in re.findall(r"\S+\s*", section))
    began = time.monotonic()
    for index, word in enumerate(itertools.islice(words, count - 1)):
        if (early := began + index / rate - time.monotonic()) > 0:
            await asyncio.sleep(early)
        yield word
    last_token_at.append(time.time())
    yield LAST_TOKEN


class Observe(Middleware):
    def on_chunk(self, ctx, chunk): ...


class Count(Middleware):
    def on_chunk(self, ctx, chunk):
        ctx.state["chunks"] = ctx.state.get("chunks", 0) + 1


class HideAddresses(Middleware):
    def on_chunk(self, ctx, chunk):
        if chunk.type == "TEXT_MESSAGE_CONTENT":
            chunk.delta = chunk.delta.replace("ana@example.com", "[email]")


async def with_chat_nb(count, rate):
    middleware = [Observe(), HideAddresses(), Count()]
    await Chat(lambda request: tokens(count, rate), middleware=middleware).start("Explain")


async def with_display(count, rate):
    from IPython.display import Markdown, display

    handle, text, shown_at = display(Markdown(""), display_id=True), "", 0
    async for token in tokens(count, rate):
        text += token
        if time.monotonic() - shown_at >= 0.05 or token == LAST_TOKEN:
            handle.update(Markdown(text))
            shown_at = time.monotonic()


class Cost(NamedTuple):
    megabytes: float
    seconds: float
    lag_ms: float


def measure(lab, method, count, rate=1000):
    """A short answer comes first, so that neither method is charged for loading its scripts."""
    imports = "from tests.benchmarks.drawing import *"
    nb = lab.open(imports, f"await {method}(200, 1000)", f"await {method}({count}, {rate})")
    nb.run(0, 1)
    nb.page.wait_for_timeout(2000)
    nb.js("panel.model.cells.get(1).outputs.clear()")
    main_thread = MainThread(nb.page)

    def totals():
        return nb.page.evaluate("received") / 1e6, main_thread.seconds()

    nb.js(WATCH_FOR_LAST_TOKEN, LAST_TOKEN)
    before = totals()
    nb.start(2)
    painted = nb.page.evaluate("painted")
    nb.wait()
    nb.page.wait_for_timeout(1500)  # the static copy, and whatever Jupyter does with it
    spent = [after - start for after, start in zip(totals(), before, strict=True)]
    cost = Cost(*spent, painted - 1000 * nb.value("last_token_at[-1]"))
    nb.close()
    print(
        f"{method}, {count:,} tokens at {rate:,} a second: {cost.megabytes:.2f} MB, "
        f"{cost.seconds:.2f} s of main thread, last token after {cost.lag_ms:.0f} ms",
        flush=True,
    )
    return cost


def saved_kilobytes(lab):
    nb = lab.open("from tests.benchmarks.drawing import *", *["await with_chat_nb(100, 1000)"] * 5)
    nb.run(*range(6))
    size = len(nb.save().encode()) / 1000
    nb.close()
    return size


def main():
    with jupyterlab() as lab:
        lab.context.add_init_script(COUNT_BYTES)
        tenth = measure(lab, "with_chat_nb", 2000)
        ours = measure(lab, "with_chat_nb", 20_000)
        saved = saved_kilobytes(lab)
        theirs = measure(lab, "with_display", 20_000)
    met = [
        check("Times fewer bytes", theirs.megabytes / ours.megabytes, "at least", 20),
        check("Times less main thread", theirs.seconds / ours.seconds, "at least", 8),
        check("Last token to screen, ms", ours.lag_ms, "at most", 150),
        check("Bytes for ten times the answer", ours.megabytes / tenth.megabytes, "at most", 11),
        check("Time for ten times the answer", ours.seconds / tenth.seconds, "at most", 11),
        check("A notebook with five short answers, kB", saved, "at most", 100),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
