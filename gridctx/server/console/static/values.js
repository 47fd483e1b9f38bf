// Showing any value, however large: as text, or as indented JSON in the API's tagged form.

import { chunks, el, reveal } from "./dom.js";

const SHORT = 44; // characters of JSON that stay on one line

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

export const showText = (text) => reveal(el("div.text", { dir: "auto" }), chunks(text));

export const showJson = (value) => reveal(el("pre.json"), tokens(value, "\n"));

/** Tools pass JSON inside strings. Indent it if that is what this is, and nothing would be lost. */
export function showPayload(value) {
  if (typeof value !== "string") return showJson(value);
  const hasLongNumber = /\d{16}/.test(value); // which JSON.parse would round
  if (/^\s*[[{]/.test(value) && !hasLongNumber) {
    try {
      return showJson(JSON.parse(value));
    } catch {
      // It only began like JSON.
    }
  }
  return reveal(el("pre.json"), chunks(value));
}

function* tokens(value, newline) {
  if (typeof value === "string") return yield* quoted(value, "string");
  if (value === null || typeof value !== "object") return yield el("span.literal", String(value));
  const isList = Array.isArray(value);
  const keys = isList ? null : Object.keys(value);
  const { length } = keys ?? value;
  const isInline = isShort(value);
  const inner = `${newline}  `;
  yield isList ? "[" : "{";
  for (let index = 0; index < length; index++) {
    yield (index ? "," : "") + (isInline ? " ".repeat(index > 0) : inner);
    if (keys) {
      yield* quoted(keys[index], "key");
      yield ": ";
    }
    yield* tokens(value[keys ? keys[index] : index], inner);
  }
  yield (isInline ? "" : newline) + (isList ? "]" : "}");
}

function isShort(container) {
  const isScalar = (item) => item === null || typeof item !== "object";
  const items = Object.values(container);
  return items.length < SHORT && items.every(isScalar) && JSON.stringify(container).length <= SHORT;
}

function* quoted(text, kind) {
  for (const chunk of chunks(JSON.stringify(text))) yield el(`span.${kind}`, chunk);
}
