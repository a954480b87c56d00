import { signal } from "@preact/signals";

/** Changes with the page's theme. A canvas reads it in order to be painted again. */
export const theme = signal(0);

new MutationObserver(() => theme.value++).observe(document.body, {
  attributeFilter: ["data-jp-theme-light", "data-jp-theme-name", "data-vscode-theme-kind"],
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => theme.value++);
