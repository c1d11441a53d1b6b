// A unit's name and label, wherever one is shown.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { text } from "./format.js";
import { link, liveLink } from "./route.js";

let waiting = []; // the labels that are being drawn now, which share one question

export function unitName({ layer, unit }) {
  return `${layer}[${unit}]`;
}

/** A link to the unit's page, and its label. `to` is that page's parameters, or gives its address. */
export function unitLink(store, { layer, unit, label }, to = {}) {
  const address = typeof to === "function" ? to : () => link("unit", { layer, unit, ...to });
  const name = liveLink(
    address,
    { class: "unit", dir: "ltr", "data-shows": "h1" },
    unitName({ layer, unit }),
  );
  return h("span", { class: "named" }, name, unitLabel(store, { layer, unit, label }));
}

/** If `label` is undefined, the element is filled when the server has answered. */
export function unitLabel(store, { layer, unit, label }) {
  const element = h("bdi", { class: "unit-label" });
  if (label !== undefined) fill(element, label);
  else if (store.labelled && unit < store.info.layers[layer]?.units && /^\d+$/.test(unit)) {
    if (waiting.push({ name: unitName({ layer, unit: +unit }), element }) === 1) {
      queueMicrotask(askForLabels);
    }
  }
  return element;
}

function fill(element, label) {
  if (label != null) element.title = element.textContent = text(label);
}

async function askForLabels() {
  const asked = waiting;
  waiting = [];
  const units = [...new Set(asked.map(({ name }) => name))].join(",");
  try {
    const { rows } = (await ask("labels", { units })).labels;
    const labels = new Map(rows.map((row) => [unitName(row), row.label]));
    for (const { name, element } of asked) fill(element, labels.get(name));
  } catch (error) {
    for (const { element } of asked) element.append(`No label could be read: ${error.message}`);
  }
}
