// The console's entry: signing in, and choosing the page that the URL names.

import { get, session, token } from "./api.js";
import { openContext } from "./context.js";
import { fill, problem } from "./dom.js";
import { openFinder } from "./finder.js";
import { watchHealth } from "./health.js";
import { NO_CONTEXT, currentPlace, linkTo } from "./place.js";

const byId = (id) => document.getElementById(id);
let visit = new AbortController(); // everything that runs on behalf of one token

async function start() {
  fill(byId("start-problem"));
  try {
    enter(await get("whoami"));
  } catch (error) {
    if (error.status !== 401) fill(byId("start-problem"), problem(error, start));
  }
}

function enter(me) {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  showSignedIn(true);
  byId("identity").textContent = me.name === null ? "This server has no tokens" : `${me.name} · ${me.role}`;
  byId("sign-out").hidden = me.name === null;
  const home = watchHealth(byId("health-badge"), signal);
  let page = null; // {key, controller}

  function route() {
    const place = currentPlace();
    const { id } = place;
    const namespace = place.namespace.length ? place.namespace : me.namespace;
    byId("brand").href = byId("health-badge").href = linkTo(NO_CONTEXT);
    const key = JSON.stringify([namespace, id]);
    if (page?.key === key) return;
    page?.controller.abort();
    page = { key, controller: new AbortController() };
    byId("app").classList.toggle("reading", id !== null);
    if (id === null) fill(byId("main"), home);
    else openContext(byId("main"), { namespace, id }, AbortSignal.any([signal, page.controller.signal]));
  }

  // Without its namespace, a link would mean another context to someone whose token has another scope.
  if (!currentPlace().namespace.length && me.namespace.length) {
    history.replaceState(null, "", linkTo({ namespace: me.namespace }));
  }
  addEventListener("hashchange", route, { signal });
  openFinder(me, signal);
  route();
}

/** Forget the token and all that it has read, and ask for another. */
function leave(reason) {
  visit.abort();
  token.forget();
  showSignedIn(false);
  fill(byId("main"));
  fill(byId("identity"));
  byId("sign-in-problem").textContent = reason;
  byId("token").focus();
}

function showSignedIn(isSignedIn) {
  byId("gate").hidden = isSignedIn;
  for (const id of ["app", "health-badge", "sign-out"]) byId(id).hidden = !isSignedIn;
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("token").value.trim();
  event.target.reset();
  if (!/^[!-~]{1,512}$/.test(typed)) return leave("That is not a token. Check that you copied all of it, and no more.");
  token.set(typed);
  start();
};
byId("sign-out").onclick = () => leave("");
session.addEventListener("refused", () => {
  if (token.get()) leave("The server refused this token. It may be mistyped or revoked.");
  else if (byId("gate").hidden) leave("");
});
start();
