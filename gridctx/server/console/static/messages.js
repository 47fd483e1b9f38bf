// Drawing one message. It knows OpenAI's chat and Responses forms and Anthropic's; the rest is shown as JSON.

import { badge, each, el, reveal } from "./dom.js";
import { clip, number } from "./format.js";
import { isObject, showJson, showPayload, showText } from "./values.js";

const ROLES = ["user", "assistant", "system", "developer", "tool"];
const RESULT_TYPES = ["tool_result", "function_call_output"];

const isText = (value) => typeof value === "string";
const isResult = (part) => RESULT_TYPES.includes(part?.type);

/** Draw the message at `index` of the list. A button turns it into all of its JSON, and back. */
export function showMessage(message, index) {
  const { speaker, kind, parts } = read(message);
  const readable = reveal(el("div.parts"), each(parts, showPart));
  const toggle = el("button.raw", { type: "button", "aria-pressed": "false", onclick: turn }, "JSON");
  const heading = el("header", el("b", speaker), el("span", `#${number(index)}`), toggle);
  const node = el(`div.message.${kind}`, heading, readable);
  function turn() {
    const isRaw = node.lastChild === readable;
    toggle.setAttribute("aria-pressed", isRaw);
    node.lastChild.replaceWith(isRaw ? el("div.parts", showJson(message)) : readable);
  }
  return node;
}

/** Return who spoke, and the first words. */
export function gist(message) {
  const { speaker, parts } = read(message);
  const words = parts.flatMap((part) => [
    part,
    part?.text,
    part?.content,
    part?.output,
    part?.function?.name,
    part?.name,
  ]);
  return [speaker, clip(words.find(isText) ?? JSON.stringify(parts[0]), 140)];
}

function read(message) {
  if (isResult(message)) return { speaker: "tool", kind: "tool", parts: [message] };
  if (["function_call", "reasoning"].includes(message?.type)) {
    return { speaker: "assistant", kind: "assistant", parts: [message] };
  }
  if (!isObject(message) || !isText(message.role)) return { speaker: "value", kind: "other", parts: [message] };
  const { role, name, content, tool_call_id } = message;
  if (role === "tool" || role === "function") {
    return { speaker: "tool", kind: "tool", parts: [{ type: "tool_result", name, content, tool_call_id }] };
  }
  const parts = [
    isText(message.reasoning_content) ? { type: "thinking", thinking: message.reasoning_content } : null,
    content,
    message.refusal,
    message.tool_calls,
    isObject(message.function_call) ? { function: message.function_call } : null,
  ]
    .flat()
    .filter((part) => part !== undefined && part !== null && part !== "");
  // Anthropic's form returns results in a message of the user's, who did not write them.
  if (parts.length && parts.every(isResult)) return { speaker: "tool", kind: "tool", parts };
  return {
    speaker: clip(role) + (isText(name) ? ` · ${clip(name)}` : ""),
    kind: ROLES.includes(role) ? role : "other",
    parts: parts.length ? parts : [message],
  };
}

function showPart(part) {
  if (isText(part)) return showText(part);
  if (!isObject(part)) return showJson(part);
  if (isObject(part.function))
    return tool("Call", part.function.name, part.id, showPayload(part.function.arguments ?? null));
  switch (part.type) {
    case "text":
    case "input_text":
    case "output_text":
      return isText(part.text) ? showText(part.text) : showJson(part);
    case "thinking":
    case "reasoning":
      return el(
        "details",
        el("summary", "Reasoning"),
        isText(part.thinking) ? showText(part.thinking) : showJson(part),
      );
    case "tool_use":
    case "server_tool_use":
    case "function_call":
      return tool("Call", part.name, part.call_id ?? part.id, showPayload(part.input ?? part.arguments ?? null));
    case "tool_result":
    case "function_call_output": {
      const id = part.tool_use_id ?? part.tool_call_id ?? part.call_id;
      return tool("Result", part.name, id, showResult(part.content ?? part.output ?? null), part.is_error === true);
    }
    default:
      return showJson(part); // images too: to load one would tell its host who is reading
  }
}

function showResult(content) {
  const isTextBlocks = Array.isArray(content) && content.length && content.every((block) => isText(block?.text));
  return showPayload(isTextBlocks ? content.map((block) => block.text).join("\n") : content);
}

function tool(label, name, id, body, isError = false) {
  const heading = el(
    "header",
    isError ? badge("Error", "bad") : badge(label, label === "Call" ? "info" : "good"),
    isText(name) && el("code", clip(name)),
    isText(id) && el("code.id", clip(id)),
  );
  return el("div.tool-box", heading, body);
}
