// Numbers, times and names, as people read them.

import { el } from "./dom.js";

const SPANS = [
  ["day", 86_400],
  ["hour", 3_600],
  ["minute", 60],
];
const relative = new Intl.RelativeTimeFormat("en");

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const clip = (text, length = 80) => (text.length > length ? `${text.slice(0, length)}…` : text);

export const namespaceName = (names) => (names.length ? names.join(" / ") : "(root)");

export const inNamespace = (names) => el("span", "Namespace ", el("b", namespaceName(names)));

export const ownedBy = (owner) => (owner === null ? el("span", "No owner") : el("span", "Owner ", el("b", owner)));

export function bytes(size) {
  if (size < 1024) return `${size} B`;
  return size < 1024 ** 2 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / 1024 ** 2).toFixed(1)} MiB`;
}

export const duration = (seconds) => (seconds < 1 ? `${(seconds * 1000).toFixed(1)} ms` : `${seconds.toFixed(1)} s`);

// In UTC, as logs and traces are, and so that everyone who opens a link reads the same time.
const utc = (iso) => `${new Date(iso).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function distance(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const [unit, size] = SPANS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  return unit ? relative.format(Math.trunc(seconds / size), unit) : "just now";
}

export const time = (iso) => el("time", { datetime: iso, title: iso }, utc(iso));

export const ago = (iso) => el("time", { datetime: iso, title: utc(iso) }, distance(iso));
