// A card that asks the server, and shows that it is waiting, what went wrong, or the answer.

import { ask } from "./api.js";
import { reproduction } from "./code.js";
import { button, h } from "./dom.js";

const running = new Set();
const heights = new Map(); // so that the page does not jump while a panel loads again

export function cancelPanels() {
  for (const controller of running) controller.abort();
}

export function card(title, ...content) {
  return h("section", { class: "card" }, h("header", {}, h("h2", {}, title)), content);
}

export function empty(title, ...more) {
  return h("div", { class: "state" }, h("strong", {}, title), more);
}

export function failure(message, retry) {
  const again = button("Try again", retry);
  return h("div", { class: "state failure", role: "alert" }, h("pre", {}, message), again);
}

export function withoutLayers(title) {
  const remedy = h("p", {}, "Add some with ", h("code", {}, "actstore capture"), ", and reload.");
  const state = empty("This store has no layers", remedy);
  return [h("h1", {}, title), h("section", { class: "card" }, state)];
}

/** Runs `work(signal)`, which cancelPanels can abort. */
export async function cancellable(work) {
  const controller = new AbortController();
  running.add(controller);
  try {
    const result = await work(controller.signal);
    controller.signal.throwIfAborted(); // an answer that was kept comes even so
    return result;
  } finally {
    running.delete(controller);
  }
}

/** A function that starts each `work` that it is given when the one before has ended. */
export function oneAtATime() {
  let last = Promise.resolve();
  return (work) => (last = last.then(work, work));
}

/**
 * `draw(answer, note)` gives the content. `note` is an element beside the title.
 * `start` decides when the question is asked.
 */
export function panel(store, title, question, params, draw, start = (work) => work()) {
  const note = h("span", { class: "note" });
  const body = h("div", { class: "body" });
  const section = card(title, body);
  section.firstChild.append(note);
  section.dataset.panel = question;

  async function load() {
    section.ariaBusy = "true";
    body.replaceChildren(waiting(heights.get(question)));
    try {
      const answer = await cancellable((signal) => start(() => ask(question, params, signal)));
      body.replaceChildren(h("div", {}, draw(answer, note)), reproduction(store, answer));
      requestAnimationFrame(() => body.isConnected && heights.set(question, body.offsetHeight));
    } catch (error) {
      const cancelled = () => empty("Cancelled", button("Run again", load));
      body.replaceChildren(
        error.name === "AbortError" ? cancelled() : failure(error.message, load),
      );
    }
    section.ariaBusy = "false";
    section.dispatchEvent(new Event("drawn", { bubbles: true }));
  }

  load();
  return section;
}

function waiting(height = 0) {
  const content = h("div", {}, h("span", { class: "spinner" }), "Working…");
  content.append(button("Cancel", cancelPanels));
  return h("div", { class: "state waiting", role: "status", "--height": `${height}px` }, content);
}

/** A row of large numbers, from pairs of a name and a text. */
export function figures(pairs) {
  const figure = ([name, shown]) => h("div", {}, h("dt", {}, name), h("dd", {}, shown));
  return h("dl", { class: "figures" }, pairs.map(figure));
}
