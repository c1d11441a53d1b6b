// One sentence under chosen units, and the search that finds it.

import { tracksChart } from "../charts/tracks.js";
import { h, table } from "../parts/dom.js";
import { columnField, field, filterField, form, pager, stepper, submit } from "../parts/form.js";
import { count, counted, number, text } from "../parts/format.js";
import { empty, panel } from "../parts/panel.js";
import { changed, current, hold, liveLink, moved, reveal } from "../parts/route.js";
import { inContext, largest, legend, running, wordOf } from "../parts/tokens.js";
import { unitLink, unitName } from "../parts/units.js";

const MOST_UNITS = 8;
const PAUSE = 150; // ms after an arrow key, so that a held key asks nothing
const SHOWS_SENTENCE = { "data-shows": "[data-panel=sentence]" };

export function sentenceView(store, given) {
  const dense = store.layers.find((layer) => !store.sparse.includes(layer));
  const units = given.units ?? (dense ? `${dense}[0]` : "");
  const params = { ...given, units, curve: given.curve ?? store.curve };
  const { word, where, page, token } = params;
  const isSearch = Boolean(word || where?.trim());
  const [reader, active] = [h("div"), h("div")];
  const list = (id) => store.sparse.length && active.replaceChildren(activePanel(store, units, id));
  let pause;
  const choose = (id, isClick) => {
    hold(moved({ token: id }));
    clearTimeout(pause);
    if (!isClick) return (pause = setTimeout(() => active.isConnected && list(id), PAUSE));
    list(id);
    reveal(active.firstChild);
  };
  const read = (id) => {
    reader.replaceChildren(sentencePanel(store, { ...params, token: id }, choose));
    list(id);
  };
  if (token || !isSearch) read(token || 0);

  const found = (answer, note) => {
    const first = answer.hits.rows.find((row) => row.place === (+page || 0) * answer.page_size);
    if (first && !token) {
      hold(moved({ token: first.token_id }));
      read(first.token_id);
    }
    return hits(store, +page || 0, answer, note);
  };
  const matches = isSearch && panel(store, "Matches", "search", { word, where, page }, found);
  const parts = isSearch
    ? [h("div", { class: "stack" }, reader, active), matches]
    : [reader, active];
  const layout = isSearch || store.sparse.length ? "columns listed" : "stack";
  return [h("h1", {}, "Sentence"), fields(store, params), h("div", { class: layout }, parts)];
}

function fields(store, { word, where, units, head, curve }) {
  const heads = Object.entries(store.info.attention).flatMap(([name, block]) =>
    Array.from({ length: block.heads }, (_, unit) => `${name}[${unit}]`),
  );
  const hint = `Such as ${store.layers[0]}[0], ${store.layers.at(-1)}[1]`;
  return form(
    store.text && field("Words", "word", word, { placeholder: "One or several", dir: "auto" }),
    filterField(store, where),
    store.layers.length > 0 && field("Units", "units", units, { placeholder: hint }),
    heads.length > 0 &&
      field("Attention head", "head", head, { choices: heads, placeholder: `Such as ${heads[0]}` }),
    columnField(store, "Compare with", "curve", curve, { placeholder: "A column or SQL" }),
    submit("Show"),
  );
}

/** `rows` also has the match before this page and the one after it. */
function hits(store, page, { hits: { rows }, contexts, noun, page_size: size }, note) {
  const pageOf = (row) => Math.floor(row.place / size);
  const listed = rows.filter((row) => pageOf(row) === page);
  if (!listed.length && page) {
    const first = liveLink(() => moved({ page: null }), {}, "Go to the first");
    return empty("There is no such page", first);
  }
  if (!listed.length)
    return empty("Nothing fits", h("p", {}, "Try other words, or a wider filter."));

  const neighbour = (by) => {
    const token = +current().params.token;
    const beyond = rows.filter((row) => by * (row.token_id - token) > 0).at(by > 0 ? 0 : -1);
    const row = beyond ?? rows.find((row) => pageOf(row) === page + by);
    return row ? moved({ token: row.token_id, page: pageOf(row) || null }) : null;
  };
  note.append(counted(rows[0].total, noun));
  note.after(stepper("match", neighbour, ["p", "n"], SHOWS_SENTENCE));
  const item = ({ token_id: token }) => {
    const { sentence_id: id } = contexts.rows.find((row) => row.token_id === token);
    const isShown = token === +current().params.token;
    const state = { id: `hit-${token}`, "aria-current": isShown && "true", ...SHOWS_SENTENCE };
    const content = [h("b", {}, text(id ?? token)), inContext(store, contexts.rows, token, null)];
    const hit = liveLink(() => moved({ token }), state, content);
    return h("li", {}, hit);
  };
  return [
    h("ol", { class: "contexts" }, listed.map(item)),
    pager(page, size, rows[0].total, { keys: [], shows: "[data-panel=search]" }),
  ];
}

function sentencePanel(store, params, onchoose) {
  const { token, units, curve, head } = params;
  const asked = { token, units, curve, head };
  const section = panel(store, "Sentence", "sentence", asked, (answer, note) => {
    const tokens = answer.tokens.rows;
    const [first, last] = [tokens[0].token_id, tokens.at(-1).token_id];
    const title = store.keys.length ? `Sentence ${text(tokens[0].sentence_id)}` : "Tokens";
    section.querySelector("h2").textContent = title;
    const part = store.keys.length && !answer.whole ? "a part of it: " : "";
    const home = "document_id" in tokens[0] ? `in document ${text(tokens[0].document_id)}, ` : "";
    note.append(`${home}${part}tokens ${count(first)} to ${count(last)}`);
    const neighbour = (by) => {
      const id = by < 0 ? first - 1 : last + 1;
      return id < 0 || id >= store.info.tables.tokens.rows ? null : moved({ token: id });
    };
    note.after(stepper("sentence", neighbour));
    return sentence(store, params, answer, onchoose);
  });
  return section;
}

function sentence(store, params, answer, onchoose) {
  const [{ units, spans, whole, attention }, tokens] = [answer, answer.tokens.rows];
  const chosen = +params.token;
  const named = (name, label) => {
    const [layer, unit] = name.split(/[[\]]/);
    return unitLink(store, { layer, unit, label }, { by: params.curve || null });
  };
  const coloured = (name) => {
    const limit = largest(tokens.map((row) => row[name]));
    const head = h("div", { class: "row" }, named(name), legend(tokens.map((row) => row[name])));
    return h(
      "div",
      { class: "reading" },
      head,
      running(tokens, chosen, { key: name, name, limit }),
    );
  };
  const plain = () => h("div", { class: "reading" }, running(tokens, chosen, null));
  const readings = h("div", {}, units.length ? units.map(coloured) : plain());

  const traces = units.map((name) => ({ head: named(name), key: name }));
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
  const attended = attention ? attentionArcs(tokens, attention.rows, texts) : [];
  const oncursor = ({ token_id: id }) => {
    for (const element of readings.querySelectorAll(".token")) {
      element.classList.toggle("chosen", +element.dataset.token === id);
    }
  };
  const tracks = tracksChart({
    tokens,
    traces,
    texts,
    spans: (spans?.rows ?? []).filter((span) => span.first_token <= span.last_token),
    arcs: dependencies(tokens, whole),
    attended,
    chosen,
    oncursor,
    onchoose,
  });
  readings.addEventListener("click", ({ target }) => {
    if (!target.dataset.token) return;
    tracks.reveal(+target.dataset.token);
    onchoose(+target.dataset.token, true);
  });
  return [readings, tracks.element];
}

/** An arc to each word from its head. Heads outside a whole sentence cannot be ids of tokens. */
function dependencies(tokens, isWhole) {
  const places = new Map(tokens.map((token, at) => [token.token_id, at]));
  const isOutside = ({ head }) => head != null && !places.has(head);
  if (isWhole && tokens.some(isOutside)) return [];
  return tokens.flatMap((token, to) => {
    if (token.head == null && token.deprel == null) return [];
    const relation = token.deprel == null ? "" : text(token.deprel);
    return {
      from: places.get(token.head),
      to,
      label: isOutside(token) ? `… ${relation}` : relation,
    };
  });
}

/** An arc to each word from the one that it attends to most. Its weights join the `texts`. */
function attentionArcs(tokens, rows, texts) {
  const first = tokens[0].token_id;
  texts.push({ name: "weight", key: "weight" });
  if (rows.some((row) => row.special != null)) texts.push({ name: "on special", key: "special" });
  return rows.flatMap(({ token_id: id, key_id: key, weight, special }) => {
    const isShown = key != null && key - first in tokens;
    tokens[id - first].weight = weight == null ? null : (isShown ? "" : "… ") + weight.toFixed(2);
    tokens[id - first].special = special?.toFixed(2);
    return isShown ? { from: key - first, to: id - first, weight } : [];
  });
}

/** The strongest units of the sparse layers at one token, with links that colour by them. */
function activePanel(store, units, token) {
  const listed = (names) => names.split(",").flatMap((name) => name.trim() || []);
  const toggle = (row) => {
    const name = unitName(row);
    const isShown = listed(units).includes(name);
    const address = () => {
      const others = listed(current().typed.units ?? units).filter((other) => other !== name);
      return changed({
        units: (isShown ? others : [...others, name]).slice(-MOST_UNITS).join(", "),
      });
    };
    const title = isShown ? "Take it out of the sentence" : "Colour the sentence by it";
    const attributes = { id: `toggle-${name}`, title, ...SHOWS_SENTENCE };
    return liveLink(address, attributes, isShown ? "Hide" : "Show");
  };
  return panel(store, "Features that fire", "active", { token }, ({ units: { rows } }, note) => {
    if (!rows.length) return empty("None at this token", h("p", {}, "Click another word."));
    note.append("most on ", h("b", {}, wordOf(rows[0].word)), ". Click a word to change it.");
    const columns = [
      { name: "unit", cell: (row) => unitLink(store, row) },
      { name: "value", numeric: true, cell: (row) => number(row.value) },
      { name: "", numeric: true, cell: toggle },
    ];
    return table(columns, rows);
  });
}
