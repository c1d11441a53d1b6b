// An editor for the user's queries.

import { highlighted } from "../parts/code.js";
import { button, disclosure, h } from "../parts/dom.js";
import { form, submit } from "../parts/form.js";
import { card, empty, panel } from "../parts/panel.js";
import { link } from "../parts/route.js";
import { answerTable } from "./answer.js";

let draft = null; // what was typed but not run, and the query that it began from

export function sqlView(store, { query = "" }) {
  const { area, editor } = editorOf(draft?.query === query ? draft.text : query);
  area.addEventListener("input", () => (draft = { query, text: area.value }));
  const hint = h(
    "span",
    { class: "note" },
    "DuckDB's dialect. Units count from 0. Ctrl+Enter runs.",
  );
  const fields = form("sql", {}, editor, hint, submit("Run"));
  fields.addEventListener("submit", () => (draft = null), { capture: true });

  const draw = (answer, note) => answerTable(store, query, answer, note);
  const start = empty("Write a query, or start from an example");
  const answer = query.trim()
    ? panel(store, "Answer", "sql", { query }, draw)
    : h("section", { class: "card" }, start);
  const work = h("div", { class: "stack" }, h("section", { class: "card" }, fields), answer);
  const side = h("aside", { class: "stack" }, examples(store, query), schema(store, area));
  return [h("h1", {}, "SQL"), h("div", { class: "columns sided" }, work, side)];
}

/** The text area is transparent, and lies over a highlighted copy that sets the height of both. */
function editorOf(source) {
  const copy = h("pre", { "aria-hidden": "true" });
  const paint = () => copy.replaceChildren(...highlighted(`${area.value}\n`));
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) area.form.requestSubmit();
  };
  const plain = { spellcheck: "false", autocapitalize: "off", placeholder: "SELECT …" };
  const named = { id: "query", name: "query", "aria-label": "Query", required: true };
  const area = h("textarea", { ...named, ...plain, oninput: paint, onkeydown }, source);
  paint();
  return { area, editor: h("div", { class: "editor" }, copy, area) };
}

function examples(store, shown) {
  const item = ({ title, query }, at) => {
    const state = { id: `example-${at}`, "aria-current": query === shown && "true" };
    const onclick = () => (draft = null);
    return h("li", {}, h("a", { href: link("sql", { query }), onclick, ...state }, title));
  };
  return card("Examples", h("ul", { class: "list" }, store.examples.map(item)));
}

function schema({ info }, area) {
  const insert = (name) => {
    const bare = /^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
    area.setRangeText(bare, area.selectionStart, area.selectionEnd, "end");
    area.dispatchEvent(new Event("input"));
    area.focus();
  };
  const item = ([name, type]) =>
    h(
      "li",
      {},
      button([h("bdi", {}, name), h("small", {}, type)], () => insert(name)),
    );
  const listed = (name, columns) =>
    disclosure(name, () => h("ul", { class: "list" }, columns.map(item)));
  const vectors = Object.entries(info.layers).map(([name, { units }]) => [name, `${units} units`]);
  const tables = Object.entries(info.tables).map(([name, { columns }]) =>
    listed(name, [...(name === "tokens" ? vectors : []), ...Object.entries(columns)]),
  );
  const cells = { layer: "string", unit: "int64", value: "float", ...info.tables.tokens.columns };
  const statistics = ["mean", "std", "min", "max", "density"].map((name) => [name, "float"]);
  const units = { layer: "string", unit: "int64", n: "int64", ...Object.fromEntries(statistics) };
  for (const layer of Object.values(info.layers)) {
    for (const name of layer.unit_columns) units[name] = "";
  }
  const virtual = { activations: cells, units: { ...units, label: "string" } };
  const others = Object.entries(virtual).map(([name, all]) => listed(name, Object.entries(all)));
  return card("Tables", tables, others);
}
