// Where the reader is. It lives in the URL's fragment, so a link shows the same place, and no server is sent it.

export const TABS = { chat: "Conversation", history: "History", storage: "Storage" };

/** An empty `namespace` is the token's own. A null `version` is the newest, followed live. */
export function currentPlace() {
  const query = new URLSearchParams(location.hash.slice(1));
  const whole = (name) => (/^\d{1,15}$/.test(query.get(name)) ? Number(query.get(name)) : null);
  return {
    namespace: query.getAll("namespace"),
    owner: query.get("owner") || null,
    after: query.get("after") || null,
    search: query.get("search")?.trim() || null,
    document: query.get("document") || null,
    id: query.get("id") || null,
    version: whole("version"),
    message: whole("message"),
    tab: Object.hasOwn(TABS, query.get("tab")) ? query.get("tab") : null,
  };
}

/** Write a query string. A list repeats its name, and null is left out. */
export function toQuery(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((item) => [name, item]));
  return new URLSearchParams(pairs).toString();
}

/** Return the link to here, with some changes. */
export const linkTo = (changes) => `#${toQuery({ ...currentPlace(), ...changes })}`;

export const NO_CONTEXT = { document: null, id: null, version: null, message: null, tab: null };

/** Move to a version. Steps are not entries in the browser's history, so Back leaves the context. */
export const goToVersion = (version) => location.replace(linkTo({ version }));
