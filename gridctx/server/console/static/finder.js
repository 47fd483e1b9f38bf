// Finding a context: by namespace, by owner, or by its exact id.

import { get } from "./api.js";
import { button, el, empty, fill, problem, refill } from "./dom.js";
import { ago, bytes, count, namespaceName } from "./format.js";
import { NO_CONTEXT, currentPlace, linkTo } from "./place.js";
import { coalesced } from "./tasks.js";

const PAGE = 25;

/** Run the finder, for the holder of a token, until `signal` aborts. */
export function openFinder(me, signal) {
  const [form, select, owner, exactId, results] = ["find", "namespace", "owner", "exact-id", "results"].map((id) =>
    document.getElementById(id),
  );
  const update = coalesced(load);
  let namespaces = null;
  let listed = null; // {key, items, next}
  let filled = null;

  function placeOfList() {
    const { namespace, owner, after } = currentPlace();
    return { namespace: namespace.length ? namespace : me.namespace, owner: me.owner ?? owner, after };
  }

  function fillForm() {
    const place = placeOfList();
    const known = [me.namespace, ...(namespaces ?? []), place.namespace];
    const options = new Map(known.map((names) => [JSON.stringify(names), namespaceName(names)]));
    refill(
      select,
      [...options].map(([value, name]) => el("option", { value }, name)),
    );
    select.value = JSON.stringify(place.namespace);
    if (filled !== place.owner) owner.value = (filled = place.owner) ?? ""; // or it would undo what is being typed
  }

  async function load() {
    const place = placeOfList();
    const key = JSON.stringify(place);
    try {
      if (listed?.key !== key) {
        listed = { key, ...(await get("contexts", { ...place, limit: PAGE }, signal)) };
        results.scrollTop = 0;
      }
      const hadFocus = results.contains(document.activeElement);
      refill(results, showList(listed, place, reload));
      if (hadFocus && !results.contains(document.activeElement)) results.querySelector("[aria-current], li a")?.focus();
      if (!namespaces) {
        namespaces = (await get("namespaces", {}, signal)).items;
        fillForm();
      }
    } catch (error) {
      if (!signal.aborted) fill(results, problem(error, reload));
    }
  }

  function reload() {
    listed = namespaces = null;
    update();
  }

  function search(id) {
    location.hash = linkTo({
      ...NO_CONTEXT,
      namespace: JSON.parse(select.value),
      owner: owner.value || null,
      after: null,
      id,
    });
    reload();
  }

  form.reset();
  owner.disabled = me.owner !== null;
  select.onchange = () => search(null);
  form.onsubmit = (event) => {
    event.preventDefault();
    search(exactId.value || null);
    exactId.value = "";
  };
  addEventListener("hashchange", () => (fillForm(), update()), { signal });
  signal.addEventListener("abort", () => [select, results].forEach((node) => fill(node)));
  fillForm();
  update();
}

function showList({ items, next }, { owner, after }, reload) {
  const { id } = currentPlace();
  const nothing = owner === null ? "There are none here." : "This owner has none here. Owners are matched exactly.";
  return [
    el("header", el("h2", "Last updated first"), button("Refresh", reload)),
    items.length
      ? el(
          "ul",
          items.map((summary) => row(summary, id)),
        )
      : empty("No contexts", el("p", nothing)),
    el(
      "div.pager",
      after !== null && el("a", { href: linkTo({ after: null }) }, "‹ Newest"),
      next !== null && el("a", { href: linkTo({ after: next }) }, "Older ›"),
    ),
  ];
}

function row({ id, owner, updated_at, message_count, size }, chosen) {
  return el(
    "li",
    el(
      "a",
      { href: linkTo({ ...NO_CONTEXT, id }), "aria-current": id === chosen && "true" },
      el("b", { title: id }, id),
      ago(updated_at),
      el("span", owner ?? "No owner"),
      el("span", { title: bytes(size) }, count(message_count, "message")),
    ),
  );
}
