// Ranking the units of all layers against a target.

import { layersChart } from "../charts/layers.js";
import { h, table } from "../parts/dom.js";
import {
  chips,
  columnField,
  field,
  filterField,
  form,
  menu,
  pager,
  pageWithin,
  submit,
} from "../parts/form.js";
import { count, counted, number, percent, range, text } from "../parts/format.js";
import { empty, panel, withoutLayers } from "../parts/panel.js";
import { link } from "../parts/route.js";
import { meter, wordOf } from "../parts/tokens.js";
import { unitLink } from "../parts/units.js";
import { catalogue } from "./catalogue.js";

const PAGE = 15;
const ASKED = "target where layers method threshold control held_out group class".split(" ");
// `nothing` is the score of a unit that says nothing of the target.
const FIRING = {
  f1: { name: "F1", score: "F1", nothing: 0 },
  precision: { name: "precision", score: "precision", nothing: 0 },
  recall: { name: "recall", score: "recall", nothing: 0 },
};
const METHODS = {
  pearson: { name: "correlation", score: "r", nothing: 0 },
  mean_difference: { name: "difference of means", score: "difference", nothing: 0 },
  auroc: { name: "AUROC", score: "AUROC", nothing: 0.5 },
  overlap: { name: "overlap", score: "overlap", nothing: 1 },
  ...FIRING,
};

export function findView(store, params) {
  if (!store.layers.length) return withoutLayers("Find units");
  const ways = chips("list", params.list ? 1 : null, [
    [null, "By target"],
    [1, "By label or statistic"],
  ]);
  const title = h("div", { class: "title" }, h("h1", {}, "Find units"), ways);
  if (params.list) return [title, catalogue(store, params)];
  const asked = Object.fromEntries(ASKED.map((name) => [name, params[name]]));
  const draw = (answer, note) =>
    answer.values ? classesOf(params.target, answer) : results(store, params, answer, note);
  return [
    title,
    fields(store, params),
    params.target?.trim() ? panel(store, "Ranking", "rank", asked, draw) : invitation(store),
  ];
}

function fields(store, params) {
  const methods = Object.entries(METHODS).map(([method, { name }]) => [method, name]);
  const resampled = store.keys.length ? "Sentences" : "Single tokens";
  return form(
    columnField(store, "Target", "target", params.target, { size: 3, required: true }),
    filterField(store, params.where),
    submit("Rank"),
    h("hr"),
    field("Layers", "layers", params.layers, { placeholder: "All, or names and globs" }),
    menu("Method", "method", params.method, [["", "automatic"], ...methods]),
    params.method in FIRING &&
      field("Fires above", "threshold", params.threshold, { placeholder: "0", size: 0.5 }),
    field("Control for", "control", params.control, { placeholder: "Such as position; word" }),
    field("Hold out", "held_out", params.held_out, { placeholder: "Such as split = 'test'" }),
    columnField(store, "Intervals resample", "group", params.group, { placeholder: resampled }),
  );
}

function invitation(store) {
  const how = h("p", {}, "Choose a column or type an expression, and every unit is scored on it.");
  const targets = chips("target", null, store.targets);
  return h("section", { class: "card" }, empty("What should a unit follow?", how, targets));
}

/** In place of a ranking, for a column with too many classes, such as `word`, or too few. */
function classesOf(column, { values: { rows }, conditions, why }) {
  const choice = ({ value, n }, at) => [conditions[at], [wordOf(value), h("small", {}, count(n))]];
  const title = `${text(column)} has ${counted(rows[0]?.total ?? 0, "value")}`;
  const offer = rows.length > 1 && [
    h("p", {}, "Choose one of the commonest, to find the units that tell it from the rest."),
    chips("target", null, rows.map(choice)),
  ];
  return empty(title, offer, h("p", { class: "note" }, why));
}

function results(store, params, { targets, controls, units, best, layers, cut }, note) {
  const [{ method, target }] = best.rows;
  const { name, score, nothing } = METHODS[method];
  const ranked = `${cut ? "the best " : ""}${counted(units, "unit")}`;
  const partial = controls.length ? "partial " : "";
  note.append(`${ranked} by ${partial}${name} with `, h("code", {}, target));
  if (partial) note.append(", controlling for ", h("code", {}, controls.join("; ")));
  const gone = `These tokens have no class ${params.class}, so this ranking is for ${target}.`;
  const classes = targets.length > 1 && [
    params.class && params.class !== target && h("p", { class: "notice" }, gone),
    h("div", { class: "fields" }, menu("Class against the rest", "class", target, targets)),
  ];
  const scored = best.rows.filter((row) => row.score != null);
  if (!scored.length) {
    const why = h("p", {}, "The target, or every unit, is constant over these tokens.");
    return [classes, empty("No unit has a score", why)];
  }

  const fires = method in FIRING ? 1 : null;
  const page = { by: params.target, where: params.where || null, fires };
  const address = ({ layer, unit }) => link("unit", { layer, unit, ...page });
  const marked = layers.rows.filter((row) => row.score != null);
  const ring = "held_out_score" in scored[0] ? " and a ring at its held-out score" : "";
  const caption = `Each layer's best unit, with its 95% interval${ring}. The next nine are paler.`;
  const some = cut && ` Only the best ${best.rows.length} of all layers are shown.`;
  const byLayer = [
    h("h3", {}, "By layer"),
    layersChart(marked, store.layers, nothing, address),
    h("p", { class: "note" }, caption, some),
  ];
  const listed = ranking(scored, { score, nothing }, (row) => unitLink(store, row, page));
  const layout = store.labelled || fires || ring ? "stack" : "columns wider"; // for a wide table
  return [classes, h("div", { class: layout }, h("div", {}, listed), h("div", {}, byLayer))];
}

function ranking(rows, { score, nothing }, unit) {
  const page = pageWithin(rows.length, PAGE);
  const strongest = Math.abs(rows[0].score - nothing) || 1;
  const interval = (row) => (row.low == null ? "NULL" : range(row.low, row.high));
  const isHeld = "held_out_score" in rows[0];
  const heldOut = { name: "held out", numeric: true, cell: (row) => number(row.held_out_score) };
  const columns = [
    { name: "#", numeric: true, cell: (_, at) => page * PAGE + at + 1 },
    { name: "unit", cell: unit },
    { name: score, numeric: true, cell: (row) => number(row.score) },
    ...(isHeld ? [heldOut] : []),
    { name: "", cell: (row) => meter((row.score - nothing) / strongest) },
    { name: isHeld ? `95% interval of ${score}` : "95% interval", numeric: true, cell: interval },
  ];
  if ("q" in rows[0]) columns.push({ name: "q", numeric: true, cell: (row) => number(row.q, 2) });
  if (rows[0].method in FIRING) {
    for (const name of ["precision", "recall"].filter((name) => name !== score)) {
      columns.push({ name, numeric: true, cell: (row) => percent(row[name]) });
    }
    columns.push({ name: "fires on", numeric: true, cell: (row) => count(row.fires) });
  } else columns.push({ name: "tokens", numeric: true, cell: (row) => count(row.n) });
  const options = { of: ` of the best ${rows.length}`, shows: "[data-panel=rank]" };
  const shown = rows.slice(page * PAGE, (page + 1) * PAGE);
  return [table(columns, shown), pager(page, PAGE, rows.length, options)];
}
