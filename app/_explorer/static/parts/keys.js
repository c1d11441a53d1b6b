// The keyboard, and the two buttons of the top bar.

import { cancelPanels } from "./panel.js";

const root = document.documentElement;
const dialog = document.querySelector("dialog");
const ARROWS = ["ArrowLeft", "ArrowRight"];
const PATIENT = ["[", "]", "n", "p", "/", ...ARROWS]; // these wait for what they act on

let waiting = [];

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

function isLoading() {
  return Boolean(document.querySelector("[aria-busy=true]"));
}

function targetOf(key) {
  if (key === "/") return document.querySelector("main :is(input, textarea)");
  if (ARROWS.includes(key)) return document.querySelector("#tracks");
  return [...document.querySelectorAll("[data-key]")].find((own) => own.dataset.key === key);
}

/** Act on the keys that wait, in order, until one needs something that is still loading. */
function act() {
  while (waiting.length) {
    const target = targetOf(waiting[0]);
    if (!target && isLoading()) return;
    const key = waiting.shift();
    if (key === "/") target?.focus();
    else if (ARROWS.includes(key)) target?.dispatchEvent(new KeyboardEvent("keydown", { key }));
    else target?.click();
  }
}

function onKey(event) {
  const { key, target } = event;
  // Many keyboards need Alt or AltGr for brackets.
  const isShortcut = (event.ctrlKey || event.altKey) && !"[]".includes(key);
  if (dialog.open || event.isComposing || event.metaKey || isShortcut) return;
  const isTyping = target.matches("input, textarea, select");
  if (key === "Escape") {
    if (isTyping && !isLoading()) target.blur();
    waiting = [];
    cancelPanels();
  }
  if (isTyping || (ARROWS.includes(key) && target.matches("#tracks, .scroll, pre"))) return;
  if (key === "?") dialog.showModal();
  else if (key === "t") switchTheme();
  else if (PATIENT.includes(key)) waiting.push(key);
  else if (targetOf(key)) waiting = [key];
  else return;
  if (!ARROWS.includes(key) || targetOf(key)) event.preventDefault();
  act();
}

export function listenForKeys() {
  if (localStorage.getItem("theme")) root.dataset.theme = localStorage.getItem("theme");
  document.addEventListener("keydown", onKey);
  document.addEventListener("drawn", () => queueMicrotask(act)); // after the charts are laid out
  document.addEventListener("pointerdown", () => (waiting = []));
  window.addEventListener("hashchange", () => (waiting = []));
  document.querySelector("#theme").addEventListener("click", switchTheme);
  document.querySelector("#help").addEventListener("click", () => dialog.showModal());
  dialog.querySelector("button").addEventListener("click", () => dialog.close());
}
