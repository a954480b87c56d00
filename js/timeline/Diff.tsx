import type { Change } from "./model";

const TAGS = { "=": "span", "-": "del", "+": "ins" } as const;

export function Diff({ changes }: { changes: Change[] }) {
  return (
    <div class="cn-tl-diff cn-mono">
      {changes.map(({ path, text, pieces }) => (
        <div>
          {path && <span class="cn-muted">{path} </span>}
          <span class={text ? "cn-tl-quoted" : undefined}>
            {pieces.map(([sign, words]) => {
              const Tag = TAGS[sign];
              return <Tag>{words}</Tag>;
            })}
          </span>
        </div>
      ))}
    </div>
  );
}
