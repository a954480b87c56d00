// Each NAME.entry.ts(x) under js/ becomes chat_nb/_static/NAME.js, and its styles NAME.css.
import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const ENTRY = /\.entry\.tsx?$/;

await build({
  entryPoints: readdirSync("js", { recursive: true })
    .filter((path) => ENTRY.test(path))
    .map((path) => ({ in: join("js", path), out: basename(path).replace(ENTRY, "") })),
  outdir: "chat_nb/_static",
  bundle: true,
  format: "esm",
  target: ["es2022", "chrome111", "firefox121", "safari16.4"],
  minify: !process.argv.includes("--readable"),
  logLevel: "warning",
});
