// One unit: its distribution, what it follows, and the tokens and words that move it most.

import { histogramChart } from "../charts/histogram.js";
import { profileChart } from "../charts/profile.js";
import { disclosure, h, table } from "../parts/dom.js";
import {
  chips,
  columnField,
  field,
  filterField,
  form,
  menu,
  stepper,
  submit,
} from "../parts/form.js";
import { bytes, count, counted, number, range } from "../parts/format.js";
import { empty, figures, oneAtATime, panel, withoutLayers } from "../parts/panel.js";
import { changed, current, link, liveLink, moved } from "../parts/route.js";
import { exampleList, largest, legend, meter, wordOf } from "../parts/tokens.js";
import { unitLabel, unitName } from "../parts/units.js";
import { featurePanels, neverFires } from "./feature.js";

const STATISTICS = ["mean", "sd", "min", "max"];

export function unitView(store, given) {
  if (!store.layers.length) return withoutLayers("Unit");
  const layer = given.layer || store.layers[0];
  const params = { ...given, layer, unit: given.unit || "0", by: given.by || store.groups[0] };
  const { unit, by, where } = params;
  const name = unitName(params);
  const fires = params.fires ? params.fires === "1" : store.sparse.includes(layer);
  const width = store.info.layers[layer]?.units;
  const neighbour = (step) =>
    +unit + step >= 0 && +unit + step < width ? changed({ unit: +unit + step }) : null;
  const read = (more) => link("sentence", { units: name, curve: curveOf(by), ...more });
  // Asked together, questions would go to different workers, and each would download the unit.
  const start = store.remote ? oneAtATime() : undefined;
  const ask = (title, question, more, draw) =>
    panel(store, title, question, { layer, unit, where, ...more }, draw, start);
  const profile = () => {
    const title = fires ? `By ${by}, where it fires` : `By ${by}`;
    const section = ask(title, "profile", { by, fires: +fires }, (...all) => groups(name, ...all));
    section.firstChild.append(chips("by", by, store.groups));
    return section;
  };

  const asTyped = () => {
    const now = { ...params, ...current().typed };
    const shown = { units: unitName({ layer, unit: now.unit || 0 }), curve: curveOf(now.by) };
    return link("sentence", { ...shown, where: now.where?.trim() || null });
  };
  const inSentences = liveLink(asTyped, { class: "button" }, "Read sentences");
  const fields = form(
    menu("Layer", "layer", layer, store.layers),
    field("Unit", "unit", unit, { type: "number", min: 0, size: 0.5 }),
    columnField(store, "Group by", "by", by),
    filterField(store, where),
    submit("Show"),
  );
  const steps = stepper("unit", neighbour);
  const ways = chips("fires", +fires, [
    [0, "All values"],
    [1, "Where it fires"],
  ]);
  const isPreview = store.large.includes(layer) && params.download !== layer;
  const panels = isPreview ? previewPanels : fires ? featurePanels : valuePanels;
  return [
    h("div", { class: "title" }, h("h1", { class: "unit" }, name), steps, ways, inSentences),
    unitLabel(store, { layer, unit }),
    fields,
    panels(store, params, ask, read, profile),
  ];
}

function valuePanels(store, params, ask, read, profile) {
  const name = unitName(params);
  const summary = h("div", {}, statistics({}));

  // The quickest is asked first, and then the slowest.
  const tokens = ask("Tokens in context", "extremes", {}, (...found) =>
    extremes(store, name, read, ...found),
  );
  const grouped = profile();
  const histogram = ask("Histogram", "histogram", {}, ({ bins: { rows } }) => {
    summary.replaceChildren(statistics(rows[0]));
    return rows[0].tokens ? histogramChart(rows, name) : noValues();
  });
  const words =
    store.text &&
    ask("Word types", "types", { count: params.count }, (...found) => types(store, read, ...found));
  return [summary, tokens, h("div", { class: "columns narrower" }, histogram, grouped), words];
}

/** What the index of a remote layer answers, and a link that downloads what the rest needs. */
function previewPanels(store, params, ask, read) {
  const [summary, offer] = [h("div"), h("div")];
  const tokens = ask("Tokens in context", "preview", { by: params.by }, (answer, note) => {
    offer.replaceChildren(downloadOffer(store, params.layer, answer.bytes));
    if (!answer.extremes) {
      const why = params.where?.trim()
        ? "The layer's index lists the extremes of all tokens, not of those that fit a filter."
        : "The layer has no index that lists this unit's extremes.";
      return empty("These need the download too", h("p", {}, why));
    }
    const [{ highest, maxima, lowest, minima }] = answer.extremes.rows;
    summary.replaceChildren(statistics({ min: minima[0], max: maxima[0] }));
    const [tokens, values] = [highest.concat(lowest), maxima.concat(minima)];
    const valued = (row) =>
      tokens.includes(row.token_id) ? { ...row, value: values[tokens.indexOf(row.token_id)] } : row;
    const contexts = { rows: answer.contexts.rows.map(valued) };
    const caption = "The tokens around these have no colour until you download their values.";
    const lists = extremes(store, unitName(params), read, { ...answer, contexts }, note);
    return [lists, h("p", { class: "note caption" }, caption)];
  });
  return [summary, offer, tokens];
}

function downloadOffer(store, layer, size) {
  const attributes = { id: "download", class: "button primary" };
  const whole = bytes(store.info.layers[layer].bytes);
  const why =
    "The mean, the histogram, the groups and the word types need every value of this unit, from " +
    `a remote layer of ${whole}. If you download them, the units that you step to from here will ` +
    "load without asking.";
  const label = `Download up to ${bytes(size)}`;
  const start = liveLink(() => moved({ download: layer }), attributes, label);
  return h("div", { class: "notice offer" }, h("p", {}, why), start);
}

/** The row of figures, with a dash for each that is not known yet. */
function statistics(known) {
  const shown = (name, format) => (name in known ? format(known[name]) : "–");
  const rest = STATISTICS.map((name) => [name, shown(name, number)]);
  return figures([["tokens", shown("tokens", count)], ...rest]);
}

/** Words and tags are in the sentence anyway, and a curve takes no alias. */
function curveOf(by) {
  const isShown = ["", "word", "symbol", "pos", "token_id"].includes(by);
  return isShown ? null : by.replace(/ as \w+$/i, "");
}

function noValues() {
  return empty("No values", h("p", {}, "No token that fits the filter has a value of this unit."));
}

function groups(name, { key, ranges, count: total, groups: found }, note) {
  if (!found) return neverFires();
  const { rows } = found;
  const tokens = rows.reduce((sum, row) => sum + row.n, 0); // those with NULL are in no group
  const some = rows.length < total ? ` in the ${rows.length} commonest of ${count(total)}` : "";
  const bins = ranges ? ` in ${counted(rows.length, "bin")}` : "";
  note.append(`mean and quartiles of ${counted(tokens, "token")}${some}${bins}`);
  const column = (col) => ({ name: col, numeric: col !== key, cell: (row) => number(row[col]) });
  const columns = [key, "n", "mean", "sd", "q1", "median", "q3"].map(column);
  const reach = (_, at) => range(ranges.rows[at].low, ranges.rows[at].high);
  if (ranges) columns.splice(0, 1, { name: key, cell: reach }, { ...columns[0], name: "its mean" });
  return [
    profileChart(rows, key, name, ranges?.rows),
    disclosure("Numbers", () => table(columns, rows), "numbers"),
  ];
}

function extremes(store, name, read, { extremes: found, contexts: { rows } }, note) {
  if (!rows.length) return noValues();
  const limit = largest(rows.map((row) => row.value));
  note.append(legend(rows.map((row) => row.value)));
  const unit = { key: "value", name, limit };
  const list = (title, end) => exampleList(store, title, end, rows, found.rows[0][end], unit, read);
  return h("div", { class: "columns" }, list("Highest", "highest"), list("Lowest", "lowest"));
}

function types(store, read, { least, condition, types: { rows } }, note) {
  const counts = chips("count", least, [1, 5, 20, 100]);
  note.append(h("span", { class: "row" }, "with at least", counts, "tokens"));
  if (!rows.length) return empty(`No word type has ${counted(least, "token")} with a value`);
  const limit = largest(rows.map((row) => row.mean)) || 1;
  const word = (row) => {
    const test = row.word == null ? "IS NULL" : `= '${String(row.word).replaceAll("'", "''")}'`;
    const href = read({ where: `${store.text} ${test}${condition ? ` AND ${condition}` : ""}` });
    return h("a", { href }, wordOf(row.word, {}, 32));
  };
  const list = (title, ordered) =>
    table(
      [
        { name: title, cell: word },
        { name: "mean", numeric: true, cell: (row) => number(row.mean) },
        { name: "", cell: (row) => meter(row.mean / limit) },
        { name: "tokens", numeric: true, cell: (row) => count(row.n) },
      ],
      ordered,
    );
  const half = Math.ceil(rows.length / 2); // of few types, each is in one list
  const lowest = rows.length > 1 && list("Lowest", rows.slice(half).toReversed());
  return h("div", { class: "columns" }, list("Highest", rows.slice(0, half)), lowest);
}
