// The table `units`, a page at a time: finding units by label or by statistic.

import { h, table } from "../parts/dom.js";
import { field, form, menu, pager, submit } from "../parts/form.js";
import { counted, number, percent } from "../parts/format.js";
import { empty, panel } from "../parts/panel.js";
import { liveLink, moved } from "../parts/route.js";
import { unitLink } from "../parts/units.js";

const STATISTICS = ["mean", "std", "min", "max"];
const ORDERS = ["density", ...STATISTICS].flatMap((name) => [
  [`-${name}`, `${name}, highest first`],
  [name, `${name}, lowest first`],
]);

export function catalogue(store, params) {
  const { layer, label, condition, order, page } = params;
  const fields = form(
    field("Label", "label", label, { placeholder: "Any part, in any case", dir: "auto" }),
    field("Condition", "condition", condition, { placeholder: "SQL, such as density < 0.01" }),
    menu("Layer", "layer", layer, [["", "all"], ...store.layers]),
    menu("Order", "order", order, [["", "by number"], ...ORDERS]),
    submit("Search"),
  );
  const asked = { layer, label, condition, order, page };
  return [
    fields,
    panel(store, "Units", "catalogue", asked, (...found) => listed(store, params, ...found)),
  ];
}

function listed(store, params, { units: { rows }, total, page_size: size }, note) {
  const [page, [{ n }]] = [+params.page || 0, total.rows];
  if (!n) {
    const remedy = ["Add some with ", h("code", {}, "actstore annotate --units"), ", and reload."];
    if (params.label && !store.labelled) return empty("No unit has a label", h("p", {}, remedy));
    return empty("Nothing fits", h("p", {}, "Try a shorter label, or a wider condition."));
  }
  if (!rows.length) {
    const first = liveLink(() => moved({ page: null }), {}, "Go to the first");
    return empty("There is no such page", first);
  }
  note.append(counted(n, "unit"));
  const columns = [
    { name: "unit", cell: (row) => unitLink(store, row) },
    { name: "density", numeric: true, cell: (row) => percent(row.density) },
    ...STATISTICS.map((name) => ({ name, numeric: true, cell: (row) => number(row[name]) })),
  ];
  return [table(columns, rows), pager(page, size, n, { shows: "[data-panel=catalogue]" })];
}
