// Making elements. Strings only ever become text nodes, so no text of a corpus is read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

const opened = new Set();

/** A disclosure whose content is made when it is first opened. With a `name`, it stays open. */
export function disclosure(label, content, name) {
  const details = h("details", { open: opened.has(name) }, h("summary", {}, label));
  details.addEventListener("toggle", () => {
    if (details.children.length === 1) details.append(content());
    if (name) opened[details.open ? "add" : "delete"](name);
  });
  return details;
}

/** Each column is {name, cell(row), numeric}. */
export function table(columns, rows) {
  const kind = (column) => ({ class: column.numeric ? "number" : null });
  const head = columns.map((column) => h("th", { scope: "col", ...kind(column) }, column.name));
  const line = (row, at) =>
    h(
      "tr",
      {},
      columns.map((column) => h("td", kind(column), column.cell(row, at))),
    );
  const body = h("tbody", {}, rows.map(line));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), body));
}
