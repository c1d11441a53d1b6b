// One sentence under chosen units, and the search that finds it.

import { tracksChart } from "../charts/tracks.js";
import { h, table } from "../parts/dom.js";
import { columnField, field, filterField, form, stepper, submit } from "../parts/form.js";
import { count, counted, number, text } from "../parts/format.js";
import { empty, panel } from "../parts/panel.js";
import { link } from "../parts/route.js";
import { inContext, largest, legend, running } from "../parts/tokens.js";
import { unitLink, unitName } from "../parts/units.js";

const MOST_UNITS = 8;

export function sentenceView(store, given) {
  const dense = store.layers.find((layer) => !store.sparse.includes(layer));
  const units = given.units ?? (dense ? `${dense}[0]` : "");
  const params = { ...given, units, curve: given.curve ?? store.curve };
  const { word, where, page, token } = params;
  const isSearch = Boolean(word || where?.trim());
  const [reader, active] = [h("div", { class: "stack" }), h("div")];
  const list = (id) => active.replaceChildren(activePanel(store, { ...params, token: id }));
  const choose = (id) => {
    if (!store.sparse.length) return;
    history.replaceState(null, "", link("sentence", { ...params, token: id }));
    list(id);
  };
  const read = (id) => {
    reader.replaceChildren(sentencePanel(store, { ...params, token: id }, choose), active);
    if (store.sparse.length) list(id);
  };
  if (token || !isSearch) read(token || 0);

  const found = (answer, note) => {
    const [first] = answer.hits.rows;
    if (first && !token) read(first.token_id);
    return hits(store, { ...params, token: token || first?.token_id }, answer, note);
  };
  const matches = isSearch && panel(store, "Matches", "search", { word, where, page }, found);
  return [
    h("h1", {}, "Sentence"),
    h("section", { class: "card" }, fields(store, params)),
    isSearch ? h("div", { class: "columns listed" }, reader, matches) : reader,
  ];
}

function fields(store, params) {
  const { word = "", where = "", units, curve } = params;
  const kept = (typed) => {
    const isSameSearch = (typed.word ?? "") === word && typed.where === where;
    return isSameSearch ? params : {};
  };
  const hint = `Such as ${store.layers[0]}[0], ${store.layers.at(-1)}[1]`;
  return form(
    "sentence",
    kept,
    store.text && field("Word", "word", word, { placeholder: "In any case", dir: "auto", size: 1 }),
    filterField(store, where),
    store.layers.length > 0 && field("Units", "units", units, { placeholder: hint }),
    columnField(store, "Compare with", "curve", curve, { placeholder: "A column or SQL" }),
    submit("Show"),
  );
}

function hits(store, params, { hits: { rows }, contexts, noun, page_size: size }, note) {
  if (!rows.length && +params.page)
    return empty("There is no such page", h("p", {}, "Search again to start from the first."));
  if (!rows.length)
    return empty("Nothing fits", h("p", {}, "Try another word, or a wider filter."));
  const [page, total] = [+params.page || 0, rows[0].total];
  const to = (n) => (n < 0 || n * size >= total ? null : link("sentence", { ...params, page: n }));
  note.append(counted(total, noun));
  const item = ({ token_id: token }) => {
    const { sentence_id: id } = contexts.rows.find((row) => row.token_id === token);
    const href = link("sentence", { ...params, token });
    const state = { id: `hit-${token}`, "aria-current": token === +params.token && "true" };
    const shown = inContext(store, contexts.rows, token, null);
    return h("li", {}, h("a", { href, ...state }, h("b", {}, text(id ?? token)), shown));
  };
  const place = `${count(page * size + 1)} to ${count(page * size + rows.length)}`;
  return [
    h("ol", { class: "contexts" }, rows.map(item)),
    h("div", { class: "row pager" }, place, stepper("matches", to(page - 1), to(page + 1), [])),
  ];
}

function sentencePanel(store, params, onchoose) {
  const { token, units, curve } = params;
  const section = panel(store, "Sentence", "sentence", { token, units, curve }, (answer, note) => {
    const tokens = answer.tokens.rows;
    const [first, last] = [tokens[0].token_id, tokens.at(-1).token_id];
    const title = store.keys.length ? `Sentence ${text(tokens[0].sentence_id)}` : "Tokens";
    section.querySelector("h2").textContent = title;
    const part = store.keys.length && !answer.whole ? "a part of it: " : "";
    const home = "document_id" in tokens[0] ? `in document ${text(tokens[0].document_id)}, ` : "";
    note.append(`${home}${part}tokens ${count(first)} to ${count(last)}`);
    const end = store.info.tables.tokens.rows;
    const to = (id) => (id < 0 || id >= end ? null : link("sentence", { ...params, token: id }));
    section.firstChild.append(stepper("sentence", to(first - 1), to(last + 1)));
    return sentence(store, params, answer, onchoose);
  });
  return section;
}

function sentence(store, params, { units, tokens: { rows: tokens }, spans }, onchoose) {
  const chosen = +params.token;
  const named = (name, label) => {
    const [layer, unit] = name.split(/[[\]]/);
    return unitLink(store, { layer, unit, label }, { by: params.curve || null });
  };
  const coloured = (name) => {
    const limit = largest(tokens.map((row) => row[name]));
    const head = h("div", { class: "row" }, named(name), limit > 0 && legend(limit));
    return h(
      "div",
      { class: "reading" },
      head,
      running(tokens, chosen, { key: name, name, limit }),
    );
  };
  const plain = () => h("div", { class: "reading" }, running(tokens, chosen, null));
  const readings = h("div", {}, units.length ? units.map(coloured) : plain());

  const traces = units.map((name) => ({ head: named(name, null).firstChild, key: name }));
  const texts = [{ name: store.text ? "word" : "token_id", key: "word" }];
  if (tokens.some((row) => row.pos != null)) texts.push({ name: "pos", key: "pos" });
  const has = (type) => tokens.some((row) => typeof row.curve === type);
  // Infinities come as text, among numbers.
  if (has("string") && !has("number")) {
    texts.push({ name: params.curve, key: "curve" });
  } else if (params.curve?.trim()) {
    for (const row of tokens) row.curve = typeof row.curve === "boolean" ? +row.curve : row.curve;
    const head = h("span", { dir: "ltr", title: params.curve }, params.curve);
    traces.push({ head, key: "curve", stepped: true });
  }
  const oncursor = ({ token_id: id }) => {
    for (const element of readings.querySelectorAll(".token")) {
      element.classList.toggle("chosen", +element.dataset.token === id);
    }
  };
  const whole = (spans?.rows ?? []).filter((span) => span.first_token <= span.last_token);
  const tracks = tracksChart({ tokens, traces, texts, chosen, spans: whole, oncursor });
  readings.addEventListener("click", ({ target }) => {
    if (!target.dataset.token) return;
    tracks.reveal(+target.dataset.token);
    onchoose(target.dataset.token);
  });
  return [readings, tracks.element];
}

/** The strongest units of the sparse layers at one token, with links that colour by them. */
function activePanel(store, params) {
  const { token } = params;
  const shown = params.units.split(",").flatMap((name) => name.trim() || []);
  const toggle = (row) => {
    const name = unitName(row);
    const isShown = shown.includes(name);
    const units = isShown ? shown.filter((other) => other !== name) : [...shown, name];
    const href = link("sentence", { ...params, units: units.slice(-MOST_UNITS).join(", ") });
    return h("a", { href, id: `toggle-${name}` }, isShown ? "Hide" : "Show");
  };
  return panel(store, "Features that fire", "active", { token }, ({ units: { rows } }, note) => {
    if (!rows.length) return empty("None at this token", h("p", {}, "Click another word."));
    const [{ word }] = rows;
    note.append("most on ", h("b", {}, h("bdi", {}, text(word))), ". Click a word to change it.");
    const columns = [
      { name: "unit", cell: (row) => unitLink(store, row) },
      { name: "value", numeric: true, cell: (row) => number(row.value) },
      { name: "in the sentence", numeric: true, cell: toggle },
    ];
    return table(columns, rows);
  });
}
