// SQL that was typed and never run. When another query takes the editor, it is set aside in the
// state of the SQL view, as draft1, draft2 and so on.

import { link, stateOf } from "./route.js";

export function drafts() {
  const entries = Object.entries(stateOf("sql").params);
  return entries.filter(([name]) => /^draft\d+$/.test(name)).map(([, text]) => text);
}

function setAside(except) {
  const all = new Set([...drafts(), stateOf("sql").typed.query]);
  const kept = [...all].filter((text) => text?.trim() && text !== except);
  return Object.fromEntries(kept.map((text, at) => [`draft${at + 1}`, text]));
}

/** The address at which `query` is run. */
export function running(query) {
  return link("sql", { query, ...setAside(query) });
}

/** The address at which a draft is back in the editor. */
export function restoring(draft) {
  const { query, page } = stateOf("sql").params;
  return link(
    "sql",
    { query, page, ...setAside(draft) },
    { query: draft === query ? null : draft },
  );
}
