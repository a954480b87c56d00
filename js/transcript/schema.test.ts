import { expect, test } from "vitest";
import { answerOf, fieldsOf, type Schema } from "./schema";

function answer(schema: Schema, typed: Record<string, string | string[]>) {
  return answerOf(fieldsOf(schema), (field) => [typed[field.label] ?? []].flat());
}

test.each<[Schema, string | string[], unknown]>([
  [{ type: "string" }, "007", "007"],
  [{ type: "integer" }, "0", 0],
  [{ type: "boolean" }, [], false],
  [{ enum: ["a", 2] }, "1", 2],
  [{ type: "array", items: { type: "string" } }, "a\r\n\r\nb\n", ["a", "b"]],
  [{ type: "array", items: { enum: ["x", "y", "z"] } }, ["0", "2"], ["x", "z"]],
  [{ anyOf: [{ type: "number" }, { type: "null" }] }, "", null],
  [{ type: "object" }, '{"a": [1]}', { a: [1] }],
])("a lone value of %j", (schema, typed, value) => {
  expect(answer(schema, { "Your answer": typed })).toEqual(value);
});

test("nested models become labelled fields, and an empty optional one is left to its default", () => {
  const schema: Schema = {
    $defs: {
      Place: { title: "Place", properties: { city: { type: "string" } }, required: ["city"] },
    },
    properties: { to: { $ref: "#/$defs/Place" }, days: { title: "Days", type: "integer" } },
    required: ["to"],
  };
  expect(answer(schema, { "to › city": "Oslo" })).toEqual({ to: { city: "Oslo" } });
});

test("a model that contains itself ends in a JSON field", () => {
  const node: Schema = { properties: { next: { $ref: "#/$defs/Node" } }, required: ["next"] };
  expect(fieldsOf({ $defs: { Node: node }, $ref: "#/$defs/Node" })).toMatchObject([
    { kind: "json" },
  ]);
});

test("bad JSON names its field", () => {
  expect(() => answer({}, { "Your answer": "{" })).toThrow("Your answer must be JSON");
});
