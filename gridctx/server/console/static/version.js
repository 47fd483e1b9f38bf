// One version of a context: reading it, and showing the commit that made it beside its slots, user and state.

import { addsMessages, appended, compare, isOnMessages, lookUp, pathName, removedCount } from "./changes.js";
import { badge, card, chunks, each, el, facts, reveal } from "./dom.js";
import { count, number, time } from "./format.js";
import { gist } from "./messages.js";
import { showJson } from "./values.js";

const PARTS = { slots: "Slots", user: "User", state: "State" };
const NOTHING = { version: 0, messages: [], slots: {}, user: {}, state: {} };

/**
 * Return `{context, commit, previous}`; the last two are null where history has been trimmed.
 * Most commits only add messages. Then one read of the context is enough, or none if it follows `shown`.
 */
export async function readVersion(api, version, oldest, shown) {
  const known = [NOTHING, shown?.context, shown?.previous];
  const find = (wanted) => known.find((context) => context?.version === wanted);
  const read = (wanted) => find(wanted) ?? api.at(wanted);
  if (version <= oldest) return { context: await read(version), commit: null, previous: null };
  const [commit] = await api.history(version - 1, 1);
  if (!commit.changes.every(addsMessages)) {
    const [context, previous] = await Promise.all([read(version), read(version - 1)]);
    return { context, commit, previous };
  }
  const added = appended(commit);
  const base = find(version - 1);
  const context = base ? { ...base, version, messages: base.messages.concat(added) } : await read(version);
  const messages = context.messages.slice(0, context.messages.length - added.length);
  return { context, commit, previous: { ...context, version: version - 1, messages } };
}

export function showVersion({ context, commit, previous }) {
  const parts = Object.entries(PARTS).map(([part, title]) =>
    card(title, Object.keys(context[part]).length ? showJson(context[part]) : el("p.muted", "Empty")),
  );
  const trimmed = el("p.muted", "History starts here. The commits that led to this version have been trimmed.");
  return [card(`Version ${number(context.version)}`, commit ? showCommit(commit, previous) : trimmed), ...parts];
}

/** The badges for what deserves a second look. */
export function marks(commit) {
  const removed = removedCount(commit);
  return [
    removed > 0 && badge(`${count(removed, "message")} removed`, "bad"),
    commit.rescued && badge("Rescued", "warn"),
    commit.set_aside.length > 0 && badge(`${count(commit.set_aside.length, "change")} set aside`, "warn"),
  ].filter(Boolean);
}

function showCommit(commit, previous) {
  return [
    el("div.marks", marks(commit)),
    facts({
      Service: commit.service ?? el("span.muted", "Not named"),
      Time: time(commit.time),
      Segment: [el("code", commit.segment), !commit.finished && el("span.muted", " saved mid-turn")],
      Trace: commit.trace_id ? el("code", commit.trace_id) : el("span.muted", "None"),
    }),
    commit.rescued && el("p.muted", "A grid fault lost this commit, and it was applied again here."),
    reveal(
      el("div"),
      each(commit.set_aside, (change) => showSetAside(change, previous)),
    ),
    reveal(
      el("div"),
      each(commit.changes, (change) => showChange(change, previous)),
    ),
    commit.changes.length + commit.set_aside.length === 0 && el("p.muted", "It changed no content."),
  ];
}

const heading = (change, note) => el("header", el("code", pathName(change.path)), note);

const side = (tone, label, content) => el(`div.side.${tone}`, el("span.label", label), content);

function showChange(change, previous) {
  const { before, after, start, lead, trail } = compare(change, previous);
  function show(value, tag) {
    if (lead !== undefined) return el("div.text", lead, reveal(el(tag), chunks(value)), trail);
    return isOnMessages(change) ? showGists(value, start) : showJson(value);
  }
  const isInList = change.op === "splice" && start !== undefined;
  return el(
    "div.change",
    heading(change, el("span.muted", isInList ? `splice at ${number(start)}` : change.op)),
    before !== undefined && side("before", "Before", show(before, "del")),
    after !== undefined && side("after", before === undefined ? "Added" : "After", show(after, "ins")),
  );
}

function showGists(messages, start) {
  return reveal(
    el("div.gists"),
    each(messages, (message, offset) => {
      const [speaker, words] = gist(message);
      const line = el("summary", el("span.muted", `#${number(start + offset)} `), el("b", speaker), ` ${words}`);
      const details = el("details", { ontoggle: () => line.nextSibling ?? details.append(showJson(message)) }, line);
      return details;
    }),
  );
}

// Its positions refer to a version that was lost, so only a whole value can be compared.
function showSetAside(change, previous) {
  const kept = ["set", "delete"].includes(change.op) ? lookUp(previous, change.path) : undefined;
  return el(
    "div.change",
    heading(change, el("span.muted", `${change.op} `, badge("Set aside", "warn"))),
    kept !== undefined && side("kept", "Kept", showJson(kept)),
    change.op !== "delete" && side("set-aside", "Not applied", showJson(change.value)),
  );
}
