// Draws the view that the address names.

import { ask } from "./parts/api.js";
import { followBookmark } from "./parts/bookmark.js";
import { h } from "./parts/dom.js";
import { listenForKeys } from "./parts/keys.js";
import { cancelPanels, failure } from "./parts/panel.js";
import { current, link, liveLink, route, stateOf } from "./parts/route.js";
import { hideTip } from "./parts/tip.js";
import { findView } from "./views/find.js";
import { overviewView } from "./views/overview.js";
import { sentenceView } from "./views/sentence.js";
import { sqlView } from "./views/sql.js";
import { unitView } from "./views/unit.js";

const VIEWS = new Map([
  ["overview", { title: "Overview", draw: overviewView }],
  ["find", { title: "Find units", draw: findView }],
  ["unit", { title: "Unit", draw: unitView }],
  ["sentence", { title: "Sentence", draw: sentenceView }],
  ["sql", { title: "SQL", draw: sqlView }],
]);

const main = document.querySelector("main");
const tabs = new Map(
  [...VIEWS].map(([name, { title }], at) => {
    const whereLeft = () => link(name, stateOf(name).params, stateOf(name).typed);
    return [name, liveLink(whereLeft, { "data-key": at + 1, "aria-keyshortcuts": at + 1 }, title)];
  }),
);

let refocus; // gives the focus back to the element that had it, once that is drawn again

function show(store) {
  const { view, params } = current();
  const name = VIEWS.has(view) ? view : "overview";
  const isSameView = main.dataset.view === name;
  const { id, selectionStart, selectionEnd } = document.activeElement;
  const scrolled = window.scrollY;

  cancelPanels();
  hideTip();
  document.querySelector("#warnings").replaceChildren();
  for (const [tabName, tab] of tabs) tab.ariaCurrent = tabName === name ? "page" : null;
  main.dataset.view = name;
  main.replaceChildren(h("div", { class: "stack" }, VIEWS.get(name).draw(store, params)));
  document.title = `${main.querySelector("h1").textContent} · ${store.name}`;

  refocus = () => {
    const successor = isSameView && document.activeElement === main && document.getElementById(id);
    if (!successor) return;
    successor.focus({ preventScroll: true });
    if (selectionStart != null) successor.setSelectionRange(selectionStart, selectionEnd);
  };
  main.focus({ preventScroll: true });
  refocus();
  window.scrollTo(0, isSameView ? scrolled : 0);
}

document.querySelector("nav").append(...tabs.values());
main.addEventListener("drawn", () => refocus?.());
listenForKeys();
followBookmark();
try {
  const store = await ask("store", {});
  store.name = store.info.path.replace(/\/+$/, "").split("/").pop();
  store.layers = Object.keys(store.info.layers);
  document.querySelector("#store-name").textContent = store.name;
  route(() => show(store));
} catch (error) {
  main.replaceChildren(failure(error.message, () => location.reload()));
}
main.ariaBusy = "false";
main.dispatchEvent(new Event("drawn", { bubbles: true }));
