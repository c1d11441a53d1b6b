// An editor for the user's queries.

import { highlighted } from "../parts/code.js";
import { button, disclosure, h } from "../parts/dom.js";
import { drafts, restoring, running } from "../parts/drafts.js";
import { form, submit, typing } from "../parts/form.js";
import { clipped } from "../parts/format.js";
import { card, empty, panel } from "../parts/panel.js";
import { liveLink } from "../parts/route.js";
import { answerTable } from "./answer.js";

export function sqlView(store, { query = "" }) {
  const { area, editor } = editorOf(query);
  const hint = h(
    "span",
    { class: "note" },
    "DuckDB's dialect. Units count from 0. Ctrl+Enter runs.",
  );
  const draw = (answer, note) => answerTable(store, query, answer, note);
  const start = empty("Write a query, or start from an example");
  const answer = query.trim()
    ? panel(store, "Answer", "sql", { query }, draw)
    : h("section", { class: "card" }, start);
  const work = h("div", { class: "stack" }, form(editor, hint, submit("Run")), answer);
  const side = [setAside(), examples(store, query), schema(store, area)];
  return [
    h("h1", {}, "SQL"),
    h("div", { class: "columns sided" }, work, h("aside", { class: "stack" }, side)),
  ];
}

/** The text area is transparent, and lies over a highlighted copy that sets the height of both. */
function editorOf(query) {
  const copy = h("pre", { "aria-hidden": "true" });
  const paint = () => copy.replaceChildren(...highlighted(`${area.value}\n`));
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) area.form.requestSubmit();
  };
  const [source, attributes] = typing("query", query);
  const named = { id: "query", "aria-label": "Query", placeholder: "SELECT …", required: true };
  const area = h("textarea", { ...attributes, ...named, onkeydown }, source);
  area.addEventListener("input", paint);
  paint();
  return { area, editor: h("div", { class: "editor" }, copy, area) };
}

function entry(address, attributes, label) {
  return h("li", {}, liveLink(address, { "data-shows": ".editor", ...attributes }, label));
}

function setAside() {
  const item = (draft) =>
    entry(() => restoring(draft), { title: draft }, h("code", {}, clipped(draft.trim(), 56)));
  const items = drafts().map(item);
  return items.length > 0 && card("Your drafts", h("ul", { class: "list" }, items));
}

function examples(store, shown) {
  const item = ({ title, query }, at) => {
    const state = { id: `example-${at}`, "aria-current": query === shown && "true" };
    return entry(() => running(query), state, title);
  };
  return card("Examples", h("ul", { class: "list" }, store.examples.map(item)));
}

function schema({ tables }, area) {
  const insert = (sql) => {
    area.setRangeText(sql, area.selectionStart, area.selectionEnd, "end");
    area.dispatchEvent(new Event("input"));
    area.focus();
  };
  const item = ({ name, sql, type }) =>
    h(
      "li",
      {},
      button([h("bdi", {}, name), h("small", {}, type)], () => insert(sql)),
    );
  const listed = ([name, columns]) =>
    disclosure(name, () => h("ul", { class: "list" }, columns.map(item)), `table ${name}`);
  return card("Tables", Object.entries(tables).map(listed));
}
