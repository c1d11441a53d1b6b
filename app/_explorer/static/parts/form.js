// The controls. Each edits one parameter of the view's state, and leaves the others alone.

import { forget } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { changed, current, go, hold, liveLink, moved, reveal } from "./route.js";

export function form(...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    forget();
    go(changed());
    reveal(document.querySelector("[data-panel]"));
  };
  const pending = h("span", { class: "pending" }, "Edited, and not yet applied");
  return h(
    "section",
    { class: "card" },
    h("form", { class: "fields", onsubmit }, content, pending),
  );
}

/** The text and the attributes of a field for the parameter `name`, which now is `applied`. */
export function typing(name, applied) {
  const oninput = ({ target: { value } }) =>
    hold(moved({}, { [name]: value === (applied ?? "") ? null : value }));
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return [current().typed[name] ?? applied, { id: `field-${name}`, name, oninput, ...plain }];
}

export function field(label, name, applied, { choices, size = 2, ...more } = {}) {
  const [value, attributes] = typing(name, applied);
  const list = choices && h("datalist", { id: `${attributes.id}-list` }, choices.map(option));
  const input = h("input", { value, list: list?.id, ...attributes, ...more });
  return h("label", { "--size": size }, h("span", {}, label), input, list);
}

/** Each choice is a value, or [value, label]. */
export function menu(label, name, value, choices) {
  const onchange = ({ target }) => go(changed({ [name]: target.value || null }));
  const select = h("select", { id: `field-${name}`, name, onchange }, choices.map(option));
  select.value = value ?? "";
  return h("label", { "--size": 1 }, h("span", {}, label), select);
}

export function submit(label) {
  return h("button", { id: `submit-${label}`, class: "primary" }, label);
}

export function columnField(store, label, name, value, more) {
  const placeholder = "A column, or SQL such as pos = 'NN'";
  return field(label, name, value, { choices: store.columns, placeholder, ...more });
}

export function filterField(store, value) {
  const hint = store.columns.includes("split") ? "split = 'test'" : "token_id < 1000";
  return field("Filter", "where", value, { placeholder: `SQL, such as ${hint}`, size: 3 });
}

/** Links that each set the parameter `name`. Each choice is a value, or [value, label]. */
export function chips(name, value, choices) {
  const chip = ([choice, label]) => {
    const state = { id: `${name}-${choice}`, "aria-current": choice === value && "true" };
    return liveLink(() => changed({ [name]: choice }), { class: "chip", ...state }, label);
  };
  return h("span", { class: "row" }, choices.map(pair).map(chip));
}

/** Links to the previous and the next of something. `address(-1 or 1)` is null at an end. */
export function stepper(noun, address, keys = ["[", "]"], attributes = {}) {
  const step = (by, label, mark, key) => {
    const names = { id: label.replaceAll(" ", "-"), "aria-label": label };
    const keyed = { "data-key": key, title: key ? `${label}  ${key}` : label };
    return liveLink(
      () => address(by),
      { class: "button", ...names, ...keyed, ...attributes },
      mark,
    );
  };
  const back = step(-1, `Previous ${noun}`, "‹", keys[0]);
  return h("span", { class: "stepper" }, back, step(1, `Next ${noun}`, "›", keys[1]));
}

/** Where a page of `size` rows lies among `total`, and links to its neighbours. */
export function pager(page, size, total, { of = "", keys, shows } = {}) {
  const address = (by) => {
    const next = page + by;
    return next < 0 || next * size >= total ? null : moved({ page: next });
  };
  const place = `${count(page * size + 1)} to ${count(Math.min((page + 1) * size, total))}${of}`;
  const steps = stepper("page", address, keys, { "data-shows": shows });
  return h("div", { class: "row pager" }, place, steps);
}

/** The page that the state names, or the nearest that `total` rows have. */
export function pageWithin(total, size) {
  return Math.max(0, Math.min(parseInt(current().params.page) || 0, Math.ceil(total / size) - 1));
}

function pair(choice) {
  return Array.isArray(choice) ? choice : [choice, choice];
}

function option(choice) {
  const [value, label] = pair(choice);
  return h("option", { value }, label);
}
