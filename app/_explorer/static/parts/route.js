// A view's one state, which is held in the address: #unit?layer=c&unit=17&typed.where=pos
//
// Its parameters are the question that the page answers. What has been typed into a field and not
// yet applied is held beside them. A control says only what it changes, and the rest is kept.

import { h } from "./dom.js";

const TYPED = "typed.";
// A place in an answer means nothing once one of these parameters has changed.
const SEARCH = ["word", "where"];
const DEPENDS_ON = new Map([
  ["find", { class: ["target"], page: "any" }],
  ["sentence", { token: SEARCH, page: SEARCH }],
  ["sql", { page: ["query"] }],
]);

const addresses = new WeakMap(); // of each live link, a function that gives its address
let shown = location.hash; // a browser ignores some changes of the address if they come too fast
let draw = () => {};

function parsed(address) {
  const [, view, query] = address.match(/^#?([^?]*)\??(.*)/s);
  const all = [...new URLSearchParams(query)];
  const isTyped = ([name]) => name.startsWith(TYPED);
  const typed = all.filter(isTyped).map(([name, value]) => [name.slice(TYPED.length), value]);
  const params = all.filter((entry) => !isTyped(entry));
  return { view, params: Object.fromEntries(params), typed: Object.fromEntries(typed) };
}

export function current() {
  return parsed(shown);
}

/** The state in which a view was left, in this tab. */
export function stateOf(view) {
  return parsed(sessionStorage.getItem(location.pathname + view) ?? `#${view}`);
}

export function link(view, params, typed = {}) {
  const drafts = Object.entries(typed).map(([name, value]) => [TYPED + name, value]);
  const given = [...Object.entries(params), ...drafts].filter(([, value]) => value != null);
  return given.length ? `#${view}?${new URLSearchParams(given)}` : `#${view}`;
}

/** The address of another question: this one, with what has been typed, and with these changes. */
export function changed(changes = {}) {
  const { view, params, typed } = current();
  const next = { ...params, ...typed, ...changes };
  const differing = Object.keys(next).filter(
    (name) => `${next[name] ?? ""}` !== (params[name] ?? ""),
  );
  for (const [place, causes] of Object.entries(DEPENDS_ON.get(view) ?? {})) {
    if (differing.some((name) => causes === "any" || causes.includes(name))) delete next[place];
  }
  return link(view, next);
}

/** The address of another place in this answer. What has been typed stays in its field. */
export function moved(changes, typing = {}) {
  const { view, params, typed } = current();
  return link(view, { ...params, ...changes }, { ...typed, ...typing });
}

/** A link whose `address()` follows the state. Where that gives null, it leads nowhere. */
export function liveLink(address, attributes, ...children) {
  const element = h("a", { href: address(), "data-live": true, ...attributes }, children);
  addresses.set(element, address);
  return element;
}

/** Put in the address what the page already shows. It adds no step for the back button. */
export function hold(address) {
  write("replaceState", address);
  settle();
}

/** Draw the view that an address names, even if it is the one shown. */
export function go(address) {
  const [from, to] = [current(), parsed(address)];
  if (from.view === to.view) {
    // Going back then gives the earlier question, with its own fields.
    const left = Object.entries(from.typed).filter(([name, value]) => to.params[name] !== value);
    write("replaceState", link(from.view, from.params, Object.fromEntries(left)));
  }
  write(address === shown ? "replaceState" : "pushState", address);
  settle();
  draw();
}

function write(method, address) {
  shown = address;
  try {
    history[method](null, "", address);
  } catch (error) {
    if (error.name !== "SecurityError") throw error; // Safari's refusal of too many changes
  }
}

function settle() {
  const { view, typed } = current();
  sessionStorage.setItem(location.pathname + view, shown);
  document.body.classList.toggle("edited", Object.keys(typed).length > 0);
  for (const element of document.querySelectorAll("[data-live]")) {
    const address = addresses.get(element)();
    if (address) element.href = address;
    else element.removeAttribute("href");
  }
}

/** Scroll to an element whose top is out of sight, as it often is on a narrow screen. */
export function reveal(element) {
  const top = element?.getBoundingClientRect().top;
  if (top < 0) element.scrollIntoView();
  else if (top > window.innerHeight - 100) window.scrollBy(0, top - window.innerHeight / 2);
}

/** Call `show` now and at each new address. A link's `data-shows` selects what it changes. */
export function route(show) {
  draw = show;
  const follow = () => {
    shown = location.hash;
    settle();
    show();
  };
  window.addEventListener("hashchange", follow);
  document.addEventListener("click", (event) => {
    const anchor = event.target.closest("a[href^='#']");
    if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(anchor.getAttribute("href"));
    if (anchor.dataset.shows) reveal(document.querySelector(anchor.dataset.shows));
  });
  follow();
}
