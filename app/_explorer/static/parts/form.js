// Forms whose fields are the parameters of a view's address.

import { forget } from "./api.js";
import { h } from "./dom.js";
import { go, link } from "./route.js";

/** `kept` is the parameters that have no field, or a function from what was typed to those. */
export function form(view, kept, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    forget();
    const typed = Object.fromEntries(new FormData(event.target));
    go(link(view, { ...(typeof kept === "function" ? kept(typed) : kept), ...typed }));
  };
  return h("form", { class: "fields", onsubmit }, content);
}

export function field(label, name, value, { choices, size = 2, ...attributes } = {}) {
  const id = `field-${name}`;
  const list = choices && h("datalist", { id: `${id}-list` }, choices.map(option));
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const input = h("input", { id, name, value, list: list?.id, ...plain, ...attributes });
  return h("label", { "--size": size }, h("span", {}, label), input, list);
}

/** Each choice is a value, or [value, label]. Choosing one sends the form. */
export function menu(label, name, value, choices) {
  const onchange = (event) => event.target.form.requestSubmit();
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

/** Links that each set one parameter. */
export function chips(view, params, name, choices) {
  return choices.map((choice) => {
    const href = link(view, { ...params, [name]: choice });
    const state = { id: `${name}-${choice}`, "aria-current": choice === params[name] && "true" };
    return h("a", { class: "chip", href, ...state }, choice);
  });
}

/** Links to the ways of seeing a view. Each is [label, address, whether it is the one shown]. */
export function switcher(...ways) {
  const chip = ([label, href, isShown]) => {
    const state = { id: label.replaceAll(" ", "-"), "aria-current": isShown && "true" };
    return h("a", { class: "chip", href, ...state }, label);
  };
  return h("span", { class: "row" }, ways.map(chip));
}

/** Links to the previous and the next of something; null where there is none. */
export function stepper(noun, previous, next, keys = ["[", "]"]) {
  const step = (href, label, mark, key) => {
    const attributes = { href, "aria-label": label, title: key ? `${label}  ${key}` : label };
    const id = label.replaceAll(" ", "-");
    return h("a", { id, class: "button", "data-key": key, ...attributes }, mark);
  };
  const back = step(previous, `Previous ${noun}`, "‹", keys[0]);
  return h("span", { class: "stepper" }, back, step(next, `Next ${noun}`, "›", keys[1]));
}

function option(choice) {
  const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
  return h("option", { value }, label);
}
