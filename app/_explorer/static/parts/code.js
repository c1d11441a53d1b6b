// Showing the SQL and Python behind an answer.

import { button, disclosure, h } from "./dom.js";
import { running } from "./drafts.js";

const KEYWORDS =
  `all and as asc between by case desc describe distinct else end explain false filter
  from group having import in is join like limit not null offset on or order over partition qualify
  select then true union using when where with`.split(/\s+/);
const PIECES = /(--.*|'(?:[^']|'')*'|\b\d+(?:\.\d+)?\b|\w+)/;

export function highlighted(source) {
  return source.split(PIECES).map((piece, at) => {
    const kind = at % 2 ? kindOf(piece) : null;
    return kind ? h("span", { class: kind }, piece) : piece;
  });
}

function kindOf(piece) {
  if (piece.startsWith("--")) return "comment";
  if (/^['\d]/.test(piece)) return "literal";
  return KEYWORDS.includes(piece.toLowerCase()) ? "keyword" : null;
}

/** The steps of an answer are itself, or those of its members that have `python`. */
export function reproduction(store, answer) {
  const steps = [answer, ...Object.values(answer)].filter((part) => part?.python);
  const lines = new Set(steps.map((step) => `print(${step.python})`));
  const source = [store.python, ...lines].join("\n");
  const queries = steps.filter((step) => step.sql).map((step) => step.sql);
  const content = () => {
    const copy = button("Copy", async () => {
      await navigator.clipboard.writeText(source);
      copy.textContent = "Copied";
    });
    const open = queries.map((query, at) => {
      const label = queries.length > 1 ? `Open query ${at + 1} in SQL` : "Open in SQL";
      return h("a", { class: "button", href: running(query) }, label);
    });
    const code = h("pre", { class: "code", tabindex: 0 }, highlighted(source));
    return h("div", {}, code, h("div", { class: "row" }, copy, open));
  };
  return h("footer", {}, disclosure("Code", content));
}
