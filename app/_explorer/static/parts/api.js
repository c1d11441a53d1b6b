// Asking the server. Recent answers are kept, so that going back is immediate.

import { h } from "./dom.js";

const KEPT = 40;
const kept = new Map();

export function forget() {
  kept.clear();
}

export async function ask(name, params, signal) {
  const key = name + encoded(params);
  if (!kept.has(key)) {
    const response = await post(name, params, signal);
    kept.set(key, { answer: await response.json(), warnings: warningsOf(response) });
    if (kept.size > KEPT) kept.delete(kept.keys().next().value);
  }
  const { answer, warnings } = kept.get(key);
  warnings.forEach(warn);
  return answer;
}

export async function fetchFile(name, params, signal) {
  const response = await post(name, params, signal);
  return { file: await response.blob(), warnings: warningsOf(response) };
}

function encoded(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return JSON.stringify(Object.fromEntries(given.map(([name, value]) => [name, String(value)])));
}

/** The server stops a query whose request is aborted. */
async function post(name, params, signal) {
  const options = { method: "POST", body: encoded(params), signal };
  const response = await fetch(`api/${name}`, options).catch((error) => {
    if (signal?.aborted) throw error;
    throw new Error(
      "The explorer has stopped. Run `actstore explore` again with " +
        `\`--port ${location.port}\`, and reload this page to come back to this view.`,
    );
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function warningsOf(response) {
  return JSON.parse(response.headers.get("Actstore-Warnings"));
}

function warn(text) {
  const shown = document.querySelector("#warnings");
  if ([...shown.children].some((child) => child.textContent === text)) return;
  shown.append(h("p", { class: "notice" }, text));
}
