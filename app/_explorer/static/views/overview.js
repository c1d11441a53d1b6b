// What the store holds, and where it came from.

import { reproduction } from "../parts/code.js";
import { disclosure, h, table } from "../parts/dom.js";
import { bytes, count, counted, text } from "../parts/format.js";
import { card, empty, figures } from "../parts/panel.js";
import { link, stateOf } from "../parts/route.js";

export function overviewView(store) {
  const { path, tables, layers, provenance } = store.info;
  const total = (key) => Object.values(layers).reduce((sum, layer) => sum + layer[key], 0);
  const sizes = Object.entries(tables).map(([name, { rows }]) => [name, count(rows)]);
  const { params, typed } = stateOf("find");
  const start = h(
    "a",
    { class: "button primary", href: link("find", params, typed) },
    "Find units",
  );
  const stored = [layersCard(store), attentionCard(store.info.attention)];
  return [
    h("div", { class: "title" }, h("h1", {}, store.name), h("code", {}, path), start),
    notices(store.info),
    figures([...sizes, ["units", count(total("units"))], ["activations", bytes(total("bytes"))]]),
    h(
      "div",
      { class: "columns wider" },
      h("div", { class: "stack" }, stored, card("Provenance", tree(provenance))),
      card(
        "Columns",
        Object.entries(tables).map(([name, about]) => columnList(store, name, about)),
        reproduction(store, { python: "ds.info()" }),
      ),
    ),
  ];
}

function notices({ finished, unfinished, stale = {} }) {
  const texts = [
    !finished && "This store is unfinished. Answers cover only the tokens written so far.",
    unfinished && `The capture of ${unfinished.names.join(", ")} is unfinished, so it is left out.`,
    ...Object.entries(stale).map(
      ([name, remedy]) => `${name} is NULL for appended tokens. To refresh it, ${remedy}.`,
    ),
  ];
  return texts.filter(Boolean).map((notice) => h("p", { class: "notice" }, notice));
}

function layersCard({ info, layers, sparse }) {
  const address = (layer) =>
    sparse.includes(layer) ? link("find", { list: 1, layer }) : link("unit", { layer });
  const type = (name) => `${sparse.includes(name) ? "sparse " : ""}${info.layers[name].dtype}`;
  const columns = [
    { name: "layer", cell: (name) => h("a", { href: address(name) }, name) },
    { name: "units", numeric: true, cell: (name) => count(info.layers[name].units) },
    { name: "type", cell: type },
    { name: "size", numeric: true, cell: (name) => bytes(info.layers[name].bytes) },
    { name: "model", cell: (name) => String(info.layers[name].provenance.model ?? "") },
  ];
  if (layers.some((name) => info.layers[name].tokens < info.tables.tokens.rows)) {
    const cell = (name) => count(info.layers[name].tokens);
    columns.splice(2, 0, { name: "tokens", numeric: true, cell });
  }
  if (!layers.length) {
    const remedy = h("p", {}, "Add some with ", h("code", {}, "actstore capture"), ".");
    return card("Layers", empty("No layers yet", remedy));
  }
  const origins = Object.fromEntries(layers.map((name) => [name, info.layers[name].provenance]));
  const more = h(
    "footer",
    {},
    disclosure("How each was made", () => tree(origins)),
  );
  return card("Layers", table(columns, layers), more);
}

function attentionCard(blocks) {
  const address = (name) => link("sentence", { head: `${name}[0]` });
  const columns = [
    { name: "layer", cell: (name) => h("a", { href: address(name) }, name) },
    { name: "heads", numeric: true, cell: (name) => count(blocks[name].heads) },
    { name: "size", numeric: true, cell: (name) => bytes(blocks[name].bytes) },
    { name: "model", cell: (name) => String(blocks[name].provenance.model ?? "") },
  ];
  const names = Object.keys(blocks);
  return names.length > 0 && card("Attention", table(columns, names));
}

function columnList(store, name, { columns }) {
  const chip = ([column, type]) => {
    const isTarget = store.sources[column] === name && store.layers.length;
    const href = isTarget ? link("find", { target: column }) : null;
    const title = isTarget ? `Find the units that follow ${column}` : null;
    return h("a", { class: "chip", href, title }, h("bdi", {}, text(column)), h("small", {}, type));
  };
  return [h("h3", {}, name), h("div", { class: "row" }, Object.entries(columns).map(chip))];
}

/** Any JSON. Nested values open on demand, since a corpus may list thousands of files. */
function tree(value) {
  if (!Object.keys(value).length) return h("p", { class: "note" }, "Nothing is recorded.");
  const item = ([name, part]) => {
    const size = part && typeof part === "object" ? Object.keys(part).length : 0;
    const label = counted(size, Array.isArray(part) ? "item" : "field");
    const plain = () => h("bdi", {}, typeof part === "string" ? text(part) : JSON.stringify(part));
    return [h("dt", {}, name), h("dd", {}, size ? disclosure(label, () => tree(part)) : plain())];
  };
  return h("dl", { class: "tree" }, Object.entries(value).map(item));
}
