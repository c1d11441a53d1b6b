// Tokens as running text, and values as colours: blue below zero and orange above.

import { direction, runs, wordDirection } from "./direction.js";
import { h } from "./dom.js";
import { clipped, number, wordText } from "./format.js";
import { tip } from "./tip.js";

const LONGEST_WORD = 60;
const [BEFORE, AFTER] = [6, 3]; // tokens of context; the server sends at least one more

export function largest(values) {
  return Math.max(0, ...values.map((value) => Math.abs(value ?? 0)));
}

export function wordOf(word, attributes = {}, most = LONGEST_WORD) {
  const element = h("bdi", attributes, clipped(wordText(word), most));
  element.classList.toggle("null", word == null);
  return element;
}

/** `unit` is {key, name, limit}, or null for plain text. A token that lacks the key is plain too. */
export function running(tokens, chosen, unit) {
  const words = tokens.map((token) => token.word);
  const dir = direction(words);
  const shown = (token, around) => {
    const attributes = { class: "token", "data-token": token.token_id };
    attributes.dir = wordDirection(wordText(token.word), around);
    if (token.token_id === chosen) attributes.class += " chosen";
    if (unit && unit.key in token) {
      const value = token[unit.key];
      attributes.class += value == null ? " missing" : value < 0 ? " below" : " above";
      attributes["--fraction"] = Math.abs(value ?? 0) / (unit.limit || 1);
      const facts = { [unit.name]: number(value), token_id: token.token_id };
      Object.assign(attributes, tip(wordText(token.word), facts));
    }
    return wordOf(token.word, attributes);
  };
  const run = ({ dir, places }) =>
    h("span", { dir }, spaced(places.map((at) => shown(tokens[at], dir))));
  return h("span", { class: "running", dir }, spaced(runs(words, dir).map(run)));
}

function spaced(parts) {
  return parts.map((part, at) => [at > 0 && " ", part]);
}

/** Of `rows`, those that adjoin the centre in its sentence. Dots show that it goes on. */
export function inContext(store, rows, centre, unit) {
  const byId = new Map(rows.map((row) => [row.token_id, row]));
  const middle = byId.get(centre);
  const fits = (id) => byId.has(id) && store.keys.every((key) => byId.get(id)[key] === middle[key]);
  const tokens = [middle];
  let [before, after] = [centre - 1, centre + 1];
  while (centre - before <= BEFORE && fits(before)) tokens.unshift(byId.get(before--));
  while (after - centre <= AFTER && fits(after)) tokens.push(byId.get(after++));
  const shown = running(tokens, centre, unit);
  shown.classList.toggle("begun", fits(before));
  shown.classList.toggle("unfinished", fits(after));
  return shown;
}

/** A titled list of these tokens in context, each with its value and a link to `read({token})`. */
export function exampleList(store, title, kind, rows, tokens, unit, read) {
  const item = (token) => {
    const value = number(rows.find((row) => row.token_id === token)[unit.key]);
    const shown = inContext(store, rows, token, unit);
    return h("li", {}, h("a", { href: read({ token }) }, h("b", {}, value), shown));
  };
  const items = h("ol", { class: `contexts ${kind}` }, tokens.map(item));
  return h("div", {}, h("h3", {}, title), items);
}

/** A bar for a fraction from -1 to 1. */
export function meter(fraction) {
  const side = fraction < 0 ? "below" : "above";
  return h("span", { class: `meter ${side}`, "--fraction": Math.abs(fraction) });
}

/** The colours of these values. It has no blue half if none is below zero. */
export function legend(values) {
  const limit = largest(values);
  const isSigned = values.some((value) => value < 0);
  const ramp = h("span", { class: isSigned ? "ramp" : "ramp positive" });
  const content = [number(isSigned ? -limit : 0), ramp, number(limit)];
  return h("span", { class: "legend" }, limit > 0 && content);
}
