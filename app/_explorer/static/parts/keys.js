// The keyboard, and the two buttons of the top bar.

import { cancelPanels } from "./panel.js";

const root = document.documentElement;
const dialog = document.querySelector("dialog");

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

function onKey(event) {
  // Many keyboards need Alt or AltGr for brackets.
  const isShortcut = (event.ctrlKey || event.altKey) && !"[]".includes(event.key);
  if (dialog.open || event.isComposing || event.metaKey || isShortcut) return;
  const isTyping = event.target.matches("input, textarea, select");
  if (event.key === "Escape") {
    if (isTyping && !document.querySelector("[aria-busy=true]")) event.target.blur();
    cancelPanels();
  }
  if (isTyping) return;
  if (/^Arrow(Left|Right)$/.test(event.key) && !event.target.matches("#tracks, .scroll, pre")) {
    document.querySelector("#tracks")?.dispatchEvent(new KeyboardEvent("keydown", event));
  }
  const linked = [...document.querySelectorAll("[data-key]")];
  if (event.key === "/") document.querySelector("main :is(input, textarea)")?.focus();
  else if (event.key === "?") dialog.showModal();
  else if (event.key === "t") switchTheme();
  else return linked.find((element) => element.dataset.key === event.key)?.click();
  event.preventDefault();
}

export function listenForKeys() {
  if (localStorage.getItem("theme")) root.dataset.theme = localStorage.getItem("theme");
  document.addEventListener("keydown", onKey);
  document.querySelector("#theme").addEventListener("click", switchTheme);
  document.querySelector("#help").addEventListener("click", () => dialog.showModal());
  dialog.querySelector("button").addEventListener("click", () => dialog.close());
}
