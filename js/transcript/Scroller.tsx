import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

const SLACK = 8;

interface Props {
  /** Whether new content should pull the view along. A finished answer opens at its top. */
  follow: boolean;
  children: ComponentChildren;
}

/** The transcript. It follows its content only while at the bottom, and scrolls nothing else. */
export function Scroller({ follow, children }: Props) {
  const ref = useRef<HTMLDivElement>(null);
  const stuck = useRef(false);
  useLayoutEffect(() => {
    if (follow && ref.current?.scrollTop === 0) stuck.current = true;
  }, [follow]);

  useLayoutEffect(() => {
    const el = ref.current as HTMLElement;
    let top = 0;
    const settle = () => {
      const now = el.scrollTop;
      if (now + el.clientHeight >= el.scrollHeight - SLACK) stuck.current ||= now > top;
      else if (now < top - 1) stuck.current = false;
      top = now;
    };
    // An observer runs after layout, so reading the height here costs nothing.
    const observer = new ResizeObserver(() => {
      settle();
      if (!stuck.current || selectionIn(el)) return;
      el.scrollTop = el.scrollHeight;
      top = el.scrollTop;
    });
    observer.observe(el.firstElementChild as Element);
    el.addEventListener("scroll", settle, { passive: true });
    // A fold that the reader opens should stay where they are looking.
    el.addEventListener("click", ({ target }) => {
      if ((target as Element).closest("summary, [aria-expanded], mark")) stuck.current = false;
    });
    el.addEventListener("cn-follow", () => {
      stuck.current = true;
      el.scrollTop = el.scrollHeight;
    });
    return () => observer.disconnect();
  }, []);

  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <div ref={ref} class="cn-log" role="log" aria-label="Transcript" tabIndex={0}>
      <div>{children}</div>
    </div>
  );
}

function selectionIn(el: HTMLElement): boolean {
  const selection = getSelection();
  return selection?.type === "Range" && el.contains(selection.anchorNode);
}

/** Bring the transcript of the widget that holds `el` to its end, and keep it there. */
export function followAgain(el: Element): void {
  el.closest(".chat-nb")?.querySelector(".cn-log")?.dispatchEvent(new Event("cn-follow"));
}
