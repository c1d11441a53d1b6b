// The table `units`, a page at a time: finding units by label or by statistic.

import { h, table } from "../parts/dom.js";
import { field, form, menu, stepper, submit } from "../parts/form.js";
import { count, counted, number, percent } from "../parts/format.js";
import { empty, panel } from "../parts/panel.js";
import { link } from "../parts/route.js";
import { unitLink } from "../parts/units.js";

const STATISTICS = ["mean", "std", "min", "max"];
const ORDERS = ["density", ...STATISTICS].flatMap((name) => [
  [`-${name}`, `${name}, highest first`],
  [name, `${name}, lowest first`],
]);

export function catalogue(store, params) {
  const { layer, label, condition, order, page } = params;
  const fields = form(
    "find",
    { list: 1 },
    field("Label", "label", label, { placeholder: "Any part, in any case", dir: "auto" }),
    field("Condition", "condition", condition, { placeholder: "SQL, such as density < 0.01" }),
    menu("Layer", "layer", layer, [["", "all"], ...store.layers]),
    menu("Order", "order", order, [["", "by number"], ...ORDERS]),
    submit("Search"),
  );
  const asked = { layer, label, condition, order, page };
  return [
    h("section", { class: "card" }, fields),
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
  if (!rows.length)
    return empty("There is no such page", h("p", {}, "Search again to start from the first."));
  note.append(counted(n, "unit"));
  const columns = [
    { name: "unit", cell: (row) => unitLink(store, row) },
    { name: "density", numeric: true, cell: (row) => percent(row.density) },
    ...STATISTICS.map((name) => ({ name, numeric: true, cell: (row) => number(row[name]) })),
  ];
  const to = (at) => (at < 0 || at * size >= n ? null : link("find", { ...params, page: at }));
  const place = `${count(page * size + 1)} to ${count(page * size + rows.length)}`;
  return [
    table(columns, rows),
    h("div", { class: "row pager" }, place, stepper("page", to(page - 1), to(page + 1))),
  ];
}
