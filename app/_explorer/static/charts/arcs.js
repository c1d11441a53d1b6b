// Arcs above a row of words. An arc is {from, to, label}: places in that row, and `from` is null if
// it comes from no word in it.

import { svg } from "../parts/dom.js";
import { label } from "./axes.js";

const [LEVEL, TOP, CORNER, ARROW] = [19, 12, 9, 5];
const BAND = 9; // what a weight of 1 adds to the width
const REACH = 48; // a long arc has its label this near to its arrow, where it is in view

/**
 * Stacks `arcs` so that each lies above those inside it. `path(from, to)` then gives the line between
 * any two words, so that other arcs can be drawn over these: for the same words it is the same line.
 */
export function arcLayout(arcs, columns) {
  const ends = ({ from, to }) => [columns[from].middle, columns[to].middle].sort((a, b) => a - b);
  const stacked = [];
  const above = (others) => 1 + Math.max(0, ...others.map((other) => other.level));
  const spans = arcs.filter((arc) => arc.from != null).map(ends);
  for (const [left, right] of spans.sort((a, b) => a[1] - a[0] - (b[1] - b[0]))) {
    const level = above(stacked.filter((other) => other.left < right && other.right > left));
    stacked.push({ left, right, level });
  }
  const levelOf = ([left, right]) => {
    const inside = stacked.filter((other) => other.left >= left && other.right <= right);
    const same = inside.find((other) => other.left === left && other.right === right);
    return same?.level ?? above(inside);
  };
  const height = TOP + above(stacked) * LEVEL; // the highest level is for roots

  function path(from, to) {
    const [x, foot] = [columns[to].middle, height - ARROW];
    if (from == null) return { d: `M${x},${TOP + 3}V${foot}`, x, y: TOP - 4 };
    const y = height - LEVEL * levelOf(ends({ from, to }));
    const side = Math.sign(x - columns[from].middle) || 1;
    const start = columns[from].middle + side * 7; // beside the arrow that arrives there
    const turn = side * CORNER;
    const up = `M${start},${height}V${y + CORNER}q0,${-CORNER} ${turn},${-CORNER}`;
    const down = `H${x - turn}q${turn},0 ${turn},${CORNER}V${foot}`;
    return { d: up + down, x: x - side * Math.min(Math.abs(x - start) / 2, REACH), y };
  }
  return { height, path };
}

/** Those of `more` that join two words which no arc before them joins. */
export function newArcs(arcs, more) {
  const pair = ({ from, to }) => [from, to].sort().join();
  const seen = new Set(arcs.map(pair));
  return more.filter((arc) => !seen.has(pair(arc)) && seen.add(pair(arc)));
}

/** Bands as wide as their `weight`, each with a dot at the word that attends, which is `to`. */
export function attentionMarks(arcs, columns, { height, path }, attributes) {
  return arcs.map((arc) =>
    svg(
      "g",
      { class: "attended", "data-from": arc.from, "data-to": arc.to, ...attributes(arc) },
      svg("path", { d: path(arc.from, arc.to).d, "stroke-width": 2.5 + BAND * arc.weight }),
      svg("circle", { cx: columns[arc.to].middle, cy: height - ARROW, r: 4.5 + 2 * arc.weight }),
    ),
  );
}

/** `attributes(arc)` gives those of its group. */
export function arcMarks(arcs, columns, { height, path }, attributes) {
  return arcs.map((arc) => {
    const { d, x, y } = path(arc.from, arc.to);
    const arrow = `M${columns[arc.to].middle},${height}l-3,${-ARROW - 1}h6z`;
    return svg(
      "g",
      { class: "arc", "data-from": arc.from, "data-to": arc.to, ...attributes(arc) },
      svg("path", { d }),
      svg("path", { class: "arrow", d: arrow }),
      label(arc.label, x, arc.from == null ? y + 4 : y - 3),
    );
  });
}
