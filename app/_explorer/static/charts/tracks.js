// A sentence from left to right, or right to left: traces and arcs above its words, and spans below.

import { direction, runs, wordDirection } from "../parts/direction.js";
import { h, svg } from "../parts/dom.js";
import { clipped, number, range, text, wordText } from "../parts/format.js";
import { tip } from "../parts/tip.js";
import { arcLayout, arcMarks, attentionMarks, newArcs } from "./arcs.js";
import { extent, label, line, scale, textWidth, whenResized } from "./axes.js";

const [TRACE, TEXT, SPAN, LEAST_WIDTH] = [76, 24, 21, 34];
const [HEADS, NARROW_HEADS, NARROW] = [132, 92, 480];

/**
 * Each of `traces` is {head, key, stepped}, and each of `texts` is {name, key}. `attended` are the
 * arcs of an attention head, each with a weight. `oncursor` follows the pointer too, and
 * `onchoose(token_id, isClick)` only clicks and keys.
 */
export function tracksChart({ tokens, traces, texts, spans, arcs, attended = [], ...pointing }) {
  const { chosen, oncursor, onchoose } = pointing;
  const dir = direction(tokens.map((token) => token.word));
  const frame = h("div", { class: "tracks scroll", dir, tabindex: 0, id: "tracks", role: "group" });
  frame.ariaLabel = "The sentence, token by token. The arrow keys move along it.";
  const readouts = traces.map(() => h("output", { dir: "ltr" }));
  const cursor = h("div", { class: "cursor" });
  let [at, columns, heads] = [tokens.findIndex((token) => token.token_id === chosen), [], HEADS];
  let held = at; // where the cursor goes back to when the pointer leaves

  function moveTo(index, reveal) {
    at = Math.max(0, Math.min(index, tokens.length - 1));
    cursor.style.insetInlineStart = `${heads + columns[at].start}px`;
    cursor.style.width = `${columns[at].width}px`;
    traces.forEach(({ key }, track) => (readouts[track].value = number(tokens[at][key])));
    oncursor(tokens[at]);
    for (const arc of frame.querySelectorAll(".arc, .attended")) {
      arc.classList.toggle("near", [arc.dataset.from, arc.dataset.to].includes(`${at}`));
    }
    if (!reveal) return;
    held = at;
    const offset = columns[at].start + (columns[at].width + heads - frame.clientWidth) / 2;
    frame.scrollLeft = dir === "rtl" ? -offset : offset;
  }

  function draw() {
    heads = frame.clientWidth < NARROW ? NARROW_HEADS : HEADS;
    columns = layOut(tokens, texts, arcs, frame.clientWidth - heads, dir);
    const width = columns.reduce((sum, column) => sum + column.width, 0);
    const onpointermove = (event) => {
      const x = event.clientX - event.currentTarget.getBoundingClientRect().left;
      const index = columns.findIndex((col) => x >= col.left && x < col.left + col.width);
      if (index >= 0 && index !== at) moveTo(index);
    };
    const onclick = (event) => {
      onpointermove(event);
      onchoose(tokens[(held = at)].token_id, true);
    };
    const track = (kind, head, height, marks) => {
      const picture = svg("svg", { width, height, onpointermove, onclick }, marks);
      return h("div", { class: `track ${kind}` }, h("div", { class: "head" }, head), picture);
    };
    const layout = arcLayout([...arcs, ...newArcs(arcs, attended)], columns);
    const described = ({ from, to, label }) => {
      const head = from == null ? {} : { head: wordText(tokens[from].word) };
      return tip(label, { ...head, dependent: wordText(tokens[to].word) });
    };
    const weighed = ({ from, to, weight }) =>
      tip(wordText(tokens[to].word), {
        "attends most to": wordText(tokens[from].word),
        weight: number(weight),
      });
    const kinds = [arcs.length > 0 && "deprel", attended.length > 0 && "attention"].filter(Boolean);
    const tracks = [
      traces.map((trace, index) => {
        const values = tokens.map((token) => token[trace.key]);
        const head = [trace.head, readouts[index], spread(values)];
        return track("ruled", head, TRACE, traceMarks(values, columns, width, trace.stepped));
      }),
      kinds.length > 0 &&
        track("arcs", kinds.join(", "), layout.height, [
          attentionMarks(attended, columns, layout, weighed),
          arcMarks(arcs, columns, layout, described),
        ]),
      texts.map(({ name, key }) => {
        const cell = (token, index) => {
          const shown = cellText(token, key);
          const kind = token[key] == null ? "null" : wordDirection(shown, columns[index].dir);
          return label(shown, columns[index].middle, 17, "middle", { class: kind });
        };
        return track(key === "word" ? "words" : "tags", name, TEXT, tokens.map(cell));
      }),
      [...Map.groupBy(spans, (span) => span.kind ?? "spans")].map(([kind, ofKind]) => {
        const { rows, marks } = spanMarks(ofKind, tokens[0].token_id, columns, dir);
        return track("spans", text(kind), rows * SPAN + 8, marks);
      }),
    ];
    frame.replaceChildren(h("div", { class: "sheet", "--heads": `${heads}px` }, cursor, tracks));
    moveTo(at, true);
  }

  frame.addEventListener("pointerleave", () => moveTo(held));
  frame.addEventListener("scroll", () =>
    frame.style.setProperty("--scrolled", Math.abs(frame.scrollLeft)),
  );
  frame.addEventListener("keydown", (event) => {
    const forward = dir === "rtl" ? -1 : 1;
    const steps = { ArrowRight: forward, ArrowLeft: -forward, Home: -Infinity, End: Infinity };
    if (!(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    moveTo(at + steps[event.key], true);
    onchoose(tokens[at].token_id, false);
  });
  const reveal = (id) => moveTo(id - tokens[0].token_id, true);
  return { element: whenResized(frame, draw), reveal };
}

function cellText(token, key) {
  if (key === "word") return clipped(wordText(token.word), 24);
  return token[key] == null ? "" : clipped(text(token[key]), 24);
}

function spread(values) {
  const known = values.filter((value) => typeof value === "number");
  const shown = range(Math.min(...known), Math.max(...known));
  return new Set(known).size > 1 && h("small", { dir: "ltr", title: shown }, shown);
}

/**
 * Each column is as wide as its texts and its arc's label, and they share any room that is left.
 * Words that run against the sentence, such as "John Smith" in Hebrew, keep their own order.
 */
function layOut(tokens, texts, arcs, room, dir) {
  const needed = tokens.map((token) =>
    Math.max(LEAST_WIDTH, ...texts.map(({ key }) => textWidth(cellText(token, key), 14) + 12)),
  );
  for (const arc of arcs) needed[arc.to] = Math.max(needed[arc.to], textWidth(arc.label, 11) + 18);
  const sum = needed.reduce((a, b) => a + b);
  const spare = Math.min(Math.max(room - sum - 1, 0) / tokens.length, 60);
  const [words, columns] = [tokens.map((token) => token.word), []];
  let end = 0;
  for (const run of runs(words, dir)) {
    for (const at of run.dir === dir ? run.places : run.places.toReversed()) {
      const [start, width] = [end, needed[at] + spare];
      end += width;
      const left = dir === "rtl" ? sum + spare * tokens.length - end : start;
      columns[at] = { start, width, left, middle: left + width / 2, dir: run.dir };
    }
  }
  return columns;
}

/** A missing value breaks the line. */
function traceMarks(values, columns, width, stepped) {
  const y = scale(extent(values), [TRACE - 10, 10]);
  const isKnown = (index) => typeof values[index] === "number";
  const known = values.flatMap((_, index) => (isKnown(index) ? [index] : []));
  const zero = y.low <= 0 && y.high >= 0 && line("grid", 0, y(0), width, y(0));
  const step = (index) => {
    const [{ left, width }, top] = [columns[index], y(values[index])];
    const area = svg("rect", { class: "step", x: left, width, y: top, height: TRACE - top });
    return [area, line("tread", left, top, left + width, top)];
  };
  if (stepped) return known.map(step);
  const point = (index) => `${columns[index].middle},${y(values[index])}`;
  const d = known.map((index) => (isKnown(index - 1) ? "L" : "M") + point(index)).join("");
  const dot = (index) =>
    svg("circle", { class: "dot", cx: columns[index].middle, cy: y(values[index]), r: 3 });
  return [zero, svg("path", { class: "trace", d }), known.map(dot)];
}

/** The innermost spans lie nearest to the words. */
function spanMarks(spans, firstId, columns, dir) {
  const length = (span) => span.last_token - span.first_token;
  const taken = columns.map(() => 0);
  const inward = (a, b) => length(a) - length(b) || (b.depth ?? 0) - (a.depth ?? 0);
  const marks = spans.toSorted(inward).map((span) => {
    const first = Math.max(span.first_token - firstId, 0);
    const last = Math.min(span.last_token - firstId, columns.length - 1);
    const row = Math.max(...taken.slice(first, last + 1));
    taken.fill(row + 1, first, last + 1);
    const ends = columns.slice(first, last + 1);
    const x = Math.min(...ends.map((end) => end.left)) + 2;
    const width = Math.max(...ends.map((end) => end.left + end.width)) - 2 - x;
    const y = row * SPAN + 5;
    const shown = clipped(text(span.label), Math.floor(width / 7));
    const inset = Math.min(textWidth(shown, 11) / 2 + 7, width / 2);
    const facts = { tokens: `${span.first_token} to ${span.last_token}` };
    const start = Math.min(...ends.map((end) => end.start));
    const sliding = { "--start": start, "--room": width - 2 * inset };
    return svg(
      "g",
      { class: "span", ...tip(text(span.full_label ?? span.label), facts) },
      svg("rect", { x, y, width, height: SPAN - 3, rx: 4 }),
      label(shown, dir === "rtl" ? x + width - inset : x + inset, y + 13, "middle", sliding),
    );
  });
  return { rows: Math.max(...taken), marks };
}
