"""What the timeline and the exports cost at a million chunks, beside a tenth of that.

Every chunk goes through five middleware, and one in a thousand is changed.
"""

import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import chat_nb
from chat_nb import Chat, Middleware
from tests.benchmarks.measures import MainThread, check
from tests.browser.harness import jupyterlab
from tests.browser.widgets import status
from tests.view.timeline.probe import Probe, Watch

SIZES = (100_000, 1_000_000)
ZOOM_AND_PAN = """async (plot) => {
    const frame = () => new Promise(requestAnimationFrame);
    const pans = ["ArrowRight", "ArrowLeft", "ArrowLeft", "ArrowRight"];
    const keys = Array.from({length: 12}, () => ["+", ...pans, ...pans]).flat();
    const gaps = [];
    for (let last = await frame(); keys.length; ) {
        plot.dispatchEvent(new KeyboardEvent("keydown", {key: keys.shift(), bubbles: true}));
        const now = await frame();
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


class Rare(Middleware):
    def on_chunk(self, ctx, chunk):
        if getattr(chunk, "delta", None) == "z ":
            chunk.delta = "Z "


def ask(chunks):
    async def model(request):
        for n in range(1, chunks + 1):
            yield "z " if n % 1000 == 500 else "a " if n % 200 else "a\n\n"

    return Chat(model, middleware=[Watch(), Watch(), Rare(), Watch(), Watch()]).ask("Go on")


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def slowest_ms(requests):
    """The median of three each, as one may pay for a garbage collection of the whole heap."""
    return 1000 * max(statistics.median(map(cpu_seconds, [each] * 3)) for each in requests)


def in_the_kernel(chunks):
    run = ask(chunks)
    probe = Probe(run)
    figures = {"fold, s": cpu_seconds(probe.topic)}
    state = probe.topic()
    figures["sent, kB"] = len(json.dumps(state, separators=(",", ":"))) / 1000
    middle = state["end"] / 2
    zooms = [
        partial(probe.ask, "hook_marks", start=middle - half, end=middle + half)
        for half in (middle / 2**n for n in range(1, 16))
    ]
    tables = [
        lambda: probe.unfolded(probe.rows("on_chunk")[0]),
        partial(probe.ask, "hook_totals"),
        partial(probe.ask, "hook_call", call=state["calls"] // 2),
    ]
    figures["slowest zoom, ms"] = slowest_ms(zooms)
    figures["slowest table or detail, ms"] = slowest_ms(tables)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.jsonl")
        figures["export .jsonl, s"] = cpu_seconds(partial(run.export, log))
        figures[".jsonl, MB"] = log.stat().st_size / 1e6
        figures["load, s"] = cpu_seconds(partial(chat_nb.load, log))
    return figures


def in_the_browser(lab, chunks):
    nb = lab.open("from tests.benchmarks.timeline import ask", f"run = ask({chunks})")
    nb.run(0)
    nb.start(1)
    widget = nb.widget(1)
    status(widget).filter(has_text="Finished").wait_for(timeout=600_000)
    nb.wait()
    nb.page.wait_for_timeout(3000)  # the saved copy, and whatever Jupyter does with it
    plot = widget.locator(".cn-tl-plot").element_handle()
    plot.scroll_into_view_if_needed()
    main_thread = MainThread(nb.page)
    before, gaps = main_thread.seconds(), plot.evaluate(ZOOM_AND_PAN)
    spent = main_thread.seconds() - before
    nb.close()
    return {
        "main thread per frame, ms": 1000 * spent / len(gaps),
        "median frame, ms": statistics.median(gaps),
        "95th percentile frame, ms": statistics.quantiles(gaps, n=20)[-1],
    }


def main():
    # The short run is taken on both sides of the long one, because the machine's speed drifts.
    before = [in_the_kernel(SIZES[0]) for _ in range(3)]
    large = in_the_kernel(SIZES[1])
    rounds = before + [in_the_kernel(SIZES[0]) for _ in range(3)]
    small = {name: statistics.mean(each[name] for each in rounds) for name in large}
    with jupyterlab() as lab:
        for figures, size in zip((small, large), SIZES, strict=True):
            figures |= in_the_browser(lab, size)
    print(f"{'Chunks':30}", *(f"{size:>10,}" for size in SIZES))
    for name in large:
        print(f"{name:30} {small[name]:10.2f} {large[name]:10.2f}")
    growths = {"fold, s": 13, "export .jsonl, s": 13, "load, s": 13, "sent, kB": 3}
    met = [
        check(
            f"Ten times the chunks, growth of {name}", large[name] / small[name], "at most", target
        )
        for name, target in growths.items()
    ]
    limits = {
        "slowest zoom, ms": 150,
        "slowest table or detail, ms": 150,
        "main thread per frame, ms": 16,
    }
    met += [
        check(f"At a million, {name}", large[name], "at most", limit)
        for name, limit in limits.items()
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
