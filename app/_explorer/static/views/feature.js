// The panels of a unit that is mostly zero, which look only at the tokens where it fires.

import { histogramChart } from "../charts/histogram.js";
import { h, table } from "../parts/dom.js";
import { clipped, count, counted, number, percent, range, text } from "../parts/format.js";
import { empty, figures } from "../parts/panel.js";
import { changed, link } from "../parts/route.js";
import { exampleList, largest, legend, meter } from "../parts/tokens.js";
import { unitLink, unitName } from "../parts/units.js";

const FIGURES = ["tokens", "density", "fires on", "mean there", "max"];
const LABELS = 10;

/** `ask` makes a panel about this unit, and `read` an address of sentences coloured by it. */
export function featurePanels(store, params, ask, read, profile) {
  const name = unitName(params);
  const [summary, known] = [h("div"), {}];
  const show = (more) => {
    Object.assign(known, more);
    summary.replaceChildren(figures(FIGURES.map((figure) => [figure, known[figure] ?? "–"])));
  };
  show({});

  // The slowest are asked first.
  const labels = ask("Labels that predict it", "predictors", {}, (...found) =>
    predictors(params, ...found),
  );
  const others = ask("Fires together with", "together", {}, (...found) =>
    together(store, params.layer, ...found),
  );
  const tokens = ask("Tokens in context", "examples", {}, (answer, note) => {
    const [{ n, mean, max }] = answer.quantiles.rows;
    show({ "fires on": count(n), ...(n && { "mean there": number(mean), max: number(max) }) });
    return examples(store, name, read, answer, note);
  });
  const histogram = ask("Histogram", "density", {}, ({ counts, bins }, note) => {
    const [{ n, density }] = counts.rows;
    show({ tokens: count(n), density: percent(density) });
    note.append("of the values that are not zero");
    return bins ? histogramChart(bins.rows, name) : neverFires();
  });
  const output =
    store.decoded.includes(params.layer) && ask("Effect on the output", "decoder", {}, decoder);
  return [
    summary,
    tokens,
    h("div", { class: "columns" }, labels, others),
    h("div", { class: "columns narrower" }, histogram, profile()),
    output,
  ];
}

export function neverFires() {
  return empty("It never fires", h("p", {}, "No token that fits the filter has a value above 0."));
}

function examples(store, name, read, { quantiles, contexts: { rows } }, note) {
  const [all, ...parts] = quantiles.rows;
  if (!all.n) return neverFires();
  const limit = largest(rows.map((row) => row.value));
  note.append(legend(rows.map((row) => row.value)));
  const list = (title, kind, tokens) =>
    exampleList(store, title, kind, rows, tokens, { key: "value", name, limit }, read);
  const values = new Map(rows.map((row) => [row.token_id, row.value]));
  const sample = ({ quantile, min, max, n, tokens }) => {
    const reach = `${range(min, max)}, ${counted(n, "token")}`;
    const title = [`Quantile ${quantile} of ${parts.length} `, h("small", {}, reach)];
    const ordered = tokens.toSorted((a, b) => values.get(b) - values.get(a));
    return list(title, "sampled", ordered);
  };
  const lists = [list("Highest", "highest", all.tokens), parts.map(sample)];
  return h("div", { class: "examples" }, lists);
}

function share(name, key) {
  return { name, numeric: true, cell: (row) => percent(key(row)) };
}

function predictors({ layer, where }, { labels: { rows } }, note) {
  if (!rows.length) return empty("No token where it fires has a label");
  note.append("by F1");
  const label = ({ source, label, target }) => {
    const href = link("find", { target, layers: layer, method: "f1", where: where || null });
    const title = "Find the units that fire on this";
    const shown = h("a", { href, title }, h("bdi", {}, clipped(text(label), 32)));
    return h("span", { class: "named" }, h("bdi", { class: "note" }, text(source)), shown);
  };
  const columns = [
    { name: "label", cell: label },
    share("precision", (row) => row.precision),
    share("recall", (row) => row.recall),
    { name: "F1", numeric: true, cell: (row) => row.f1.toFixed(3) },
    share("baseline", (row) => row.baseline),
  ];
  const caption =
    "Precision is the share of its tokens that have the label, and recall the share of the " +
    "label's tokens where it fires. The baseline is the precision of firing at random.";
  return [table(columns, rows.slice(0, LABELS)), h("p", { class: "note caption" }, caption)];
}

function together(store, layer, { units: { rows } }, note) {
  if (!rows.length) return empty("No other unit fires with it");
  note.append("by Jaccard's index");
  const named = ({ unit }) => unitLink(store, { layer, unit }, () => changed({ unit }));
  const columns = [
    { name: "unit", cell: named },
    { name: "Jaccard", numeric: true, cell: (row) => row.jaccard.toFixed(3) },
    share("of this", (row) => row.together / row.fires),
    share("of that", (row) => row.together / row.other),
  ];
  const caption =
    "The tokens where both fire, as a share of those where either does, this one does, and " +
    "that one does.";
  return [table(columns, rows), h("p", { class: "note caption" }, caption)];
}

function decoder({ decoder: { rows } }, note) {
  note.append("the tokens whose logits its decoder direction moves most");
  const [row] = rows;
  const limit = largest([...(row.promotes_weights ?? []), ...(row.suppresses_weights ?? [])]) || 1;
  const list = (title, tokens, weights) =>
    table(
      [
        { name: title, cell: (token) => h("bdi", {}, clipped(text(token), 32)) },
        { name: "weight", numeric: true, cell: (_, at) => number(weights?.[at]) },
        { name: "", cell: (_, at) => meter((weights?.[at] ?? 0) / limit) },
      ],
      tokens ?? [],
    );
  return h(
    "div",
    { class: "columns" },
    list("Promotes", row.promotes, row.promotes_weights),
    list("Suppresses", row.suppresses, row.suppresses_weights),
  );
}
