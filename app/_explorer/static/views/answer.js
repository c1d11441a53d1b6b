// The rows of a query, a page at a time, and their download.

import { fetchFile } from "../parts/api.js";
import { button, h, table } from "../parts/dom.js";
import { pageWithin } from "../parts/form.js";
import { count, counted, text } from "../parts/format.js";
import { cancellable, cancelPanels, empty, failure } from "../parts/panel.js";
import { current, hold, link, moved } from "../parts/route.js";
import { unitLabel } from "../parts/units.js";

const PAGE = 20;
const FORMATS = { csv: "CSV", json: "JSON", parquet: "Parquet" };

export function answerTable(store, query, { columns, rows, complete }, note) {
  note.append(`${complete ? "" : "the first "}${counted(rows.length, "row")}`);
  if (!complete) note.append(`; there are more. A download holds up to ${store.download_limit}.`);
  if (!rows.length) return empty("No rows", h("p", {}, "The query ran, and nothing fits it."));

  const names = columns.map((column) => column.name);
  const shown = columns.map(({ name, numeric }, at) => {
    const title = h("bdi", {}, text(name));
    return { name: title, numeric, cell: (row) => cell(names, row, at) };
  });
  const [layer, unit, label] = ["layer", "unit", "label"].map((name) => names.indexOf(name));
  if (store.labelled && layer >= 0 && unit >= 0 && label < 0) {
    const labelOf = (row) => unitLabel(store, { layer: row[layer], unit: row[unit] });
    shown.push({ name: h("span", { class: "null" }, "the unit's label"), cell: labelOf });
  }
  const [sheet, place, remarks] = [
    h("div", { class: "answer" }),
    h("span"),
    h("div", { class: "stack remarks" }),
  ];
  // Turning a page does not draw the view again, which would cancel a download.
  let page = pageWithin(rows.length, PAGE);
  const step = (mark, label, key, by) => {
    const turn = () => {
      hold(moved({ page: (page += by) || null }));
      draw();
    };
    return button(mark, turn, { "aria-label": label, "data-key": key });
  };
  const [back, next] = [step("‹", "Previous page", "[", -1), step("›", "Next page", "]", 1)];
  function draw() {
    const [start, end] = [page * PAGE, Math.min((page + 1) * PAGE, rows.length)];
    sheet.replaceChildren(table(shown, rows.slice(start, end)));
    place.textContent = `${count(start + 1)} to ${count(end)}`;
    [back.disabled, next.disabled] = [start === 0, end === rows.length];
  }
  draw();
  const files = Object.keys(FORMATS).map((format) => download(query, format, remarks));
  const pager = h("span", { class: "row" }, place, h("span", { class: "stepper" }, back, next));
  const downloads = h("span", { class: "row" }, "Download", files);
  const stale = "These rows are from before your edit. A download runs the query as it is now.";
  return [
    h("p", { class: "notice stale" }, stale),
    sheet,
    h("div", { class: "row pager" }, downloads, pager),
    remarks,
  ];
}

/** A token's id leads to its sentence, and a unit beside its layer to that unit. */
function cell(names, row, at) {
  if (row[at] == null) return h("span", { class: "null" }, "NULL");
  const layer = row[names.indexOf("layer")];
  const href =
    (names[at] === "token_id" && link("sentence", { token: row[at] })) ||
    (names[at] === "unit" && layer && link("unit", { layer, unit: row[at] }));
  return href ? h("a", { href }, row[at]) : h("bdi", {}, row[at] && text(row[at]));
}

function download(query, format, remarks) {
  const save = async ({ detail: clicks }) => {
    if (control.ariaBusy === "true" || clicks > 1) return;
    control.ariaBusy = "true";
    const status = [h("span", { class: "spinner" }), `Writing ${FORMATS[format]}…`];
    const waiting = h("div", { class: "row" }, status, button("Cancel", cancelPanels));
    remarks.replaceChildren(waiting);
    try {
      const asked = { query: current().typed.query ?? query, format };
      const work = (signal) => fetchFile("download", asked, signal);
      const { file, warnings } = await cancellable(work);
      remarks.append(...warnings.map((warning) => h("p", { class: "notice" }, warning)));
      const href = URL.createObjectURL(file);
      h("a", { href, download: `answer.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (error.name !== "AbortError") remarks.append(failure(error.message, save));
    }
    waiting.remove();
    control.ariaBusy = "false";
  };
  const control = button(FORMATS[format], save);
  return control;
}
