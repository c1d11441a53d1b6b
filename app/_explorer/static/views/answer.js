// The rows of a query, a page at a time, and their download.

import { fetchFile } from "../parts/api.js";
import { button, h, table } from "../parts/dom.js";
import { count, counted, text } from "../parts/format.js";
import { cancellable, cancelPanels, empty, failure } from "../parts/panel.js";
import { link } from "../parts/route.js";
import { unitLabel } from "../parts/units.js";

const PAGE = 20;
const FORMATS = { csv: "CSV", json: "JSON", parquet: "Parquet" };

export function answerTable(store, query, { columns, rows, complete }, note) {
  note.append(`${complete ? "" : "the first "}${counted(rows.length, "row")}`);
  if (!complete) note.append("; there are more, and a download has them all");
  if (!rows.length) return empty("No rows", h("p", {}, "The query ran, and nothing fits it."));

  const names = columns.map((column) => column.name);
  const shown = columns.map(({ name, numeric }, at) => {
    const title = h("bdi", {}, text(name));
    return { name: title, numeric, cell: (row) => cell(store, names, row, at) };
  });
  const [sheet, place, remarks] = [
    h("div", { class: "answer" }),
    h("span"),
    h("div", { class: "stack remarks" }),
  ];
  let start = 0;
  const step = (mark, label, key, by) =>
    button(mark, () => turn(start + by), { "aria-label": label, "data-key": key });
  const [back, next] = [step("‹", "Previous page", "[", -PAGE), step("›", "Next page", "]", PAGE)];
  function turn(to) {
    const page = rows.slice((start = to), to + PAGE);
    sheet.replaceChildren(table(shown, page));
    place.textContent = `${count(start + 1)} to ${count(start + page.length)}`;
    [back.disabled, next.disabled] = [start === 0, start + PAGE >= rows.length];
  }
  turn(0);
  const files = Object.keys(FORMATS).map((format) => download(query, format, remarks));
  const pager = h("span", { class: "row" }, place, h("span", { class: "stepper" }, back, next));
  const downloads = h("span", { class: "row" }, "Download", files);
  return [sheet, h("div", { class: "row pager" }, downloads, pager), remarks];
}

/** A token's id leads to its sentence, and a unit beside its layer to that unit. */
function cell(store, names, row, at) {
  if (row[at] == null) return h("span", { class: "null" }, "NULL");
  const layer = row[names.indexOf("layer")];
  const href =
    (names[at] === "token_id" && link("sentence", { token: row[at] })) ||
    (names[at] === "unit" && layer && link("unit", { layer, unit: row[at] }));
  if (!href) return h("bdi", {}, row[at] && text(row[at]));
  const needsLabel = names[at] === "unit" && !names.includes("label");
  const label = needsLabel && unitLabel(store, { layer, unit: row[at] });
  return h("span", { class: "named" }, label, h("a", { href }, row[at]));
}

function download(query, format, remarks) {
  const save = async () => {
    if (control.ariaBusy === "true") return cancelPanels();
    [control.ariaBusy, control.textContent] = ["true", "Cancel"];
    remarks.replaceChildren();
    try {
      const work = (signal) => fetchFile("download", { query, format }, signal);
      const { file, warnings } = await cancellable(work);
      remarks.append(...warnings.map((warning) => h("p", { class: "notice" }, warning)));
      const href = URL.createObjectURL(file);
      h("a", { href, download: `answer.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (error.name !== "AbortError") remarks.append(failure(error.message, save));
    }
    [control.ariaBusy, control.textContent] = ["false", FORMATS[format]];
  };
  const control = button(FORMATS[format], save);
  return control;
}
