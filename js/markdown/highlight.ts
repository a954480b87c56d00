import hljs from "highlight.js/lib/core";
import bash from "highlight.js/lib/languages/bash";
import c from "highlight.js/lib/languages/c";
import diff from "highlight.js/lib/languages/diff";
import json from "highlight.js/lib/languages/json";
import python from "highlight.js/lib/languages/python";
import r from "highlight.js/lib/languages/r";
import rust from "highlight.js/lib/languages/rust";
import sql from "highlight.js/lib/languages/sql";
import typescript from "highlight.js/lib/languages/typescript";
import xml from "highlight.js/lib/languages/xml";
import yaml from "highlight.js/lib/languages/yaml";
import { box, type Shape } from "./shape";

const LANGUAGES = { bash, c, diff, json, python, r, rust, sql, typescript, xml, yaml };
for (const [name, grammar] of Object.entries(LANGUAGES)) hljs.registerLanguage(name, grammar);
hljs.registerAliases(["js", "jsx", "javascript"], { languageName: "typescript" });
hljs.registerAliases(["cpp", "c++"], { languageName: "c" });
hljs.registerAliases(["shell", "console"], { languageName: "bash" });

const MAX_HIGHLIGHTED = 20_000;
const MIN_LINES = 30;
const MAX_LINES = 100;
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', "#x27": "'" };

/**
 * Cut code into pieces that are highlighted apart, so that only the last is done again as it
 * grows. A cut falls between top-level definitions where it can, and never moves.
 */
export function pieces(code: string): string[] {
  const found: string[] = [];
  let start = 0;
  let lines = 0;
  for (let end = code.indexOf("\n"); end >= 0; end = code.indexOf("\n", end + 1)) {
    lines++;
    const next = code[end + 1];
    const topLevel = code[end - 1] === "\n" && next?.trim();
    if (next && (lines >= MAX_LINES || (lines >= MIN_LINES && topLevel))) {
      found.push(code.slice(start, end + 1));
      start = end + 1;
      lines = 0;
    }
  }
  return [...found, code.slice(start)];
}

/** `code` in coloured spans. `text` makes the shapes for each run of its text, in order. */
export function highlight(code: string, language: string, text: (run: string) => Shape[]): Shape[] {
  if (code.length > MAX_HIGHLIGHTED || !hljs.getLanguage(language)) return text(code);
  const html = hljs.highlight(code, { language, ignoreIllegals: true }).value;
  const root: Shape[] = [];
  const open: Shape[][] = [];
  // highlight.js writes only spans and escaped text, so no HTML parser has to see it.
  for (const [, name, run] of html.matchAll(/<span class="([^"]*)">|<\/span>|([^<]+)/g)) {
    const siblings = open.at(-1) ?? root;
    if (run) {
      for (const shape of text(run.replace(/&([#\w]+);/g, (_, e) => ENTITIES[e] ?? ""))) {
        siblings.push(shape);
      }
    } else if (name) {
      const span = box("span", [], { class: name });
      siblings.push(span);
      open.push(span.children);
    } else open.pop();
  }
  return root;
}
