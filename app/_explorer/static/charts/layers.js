// A row for each layer, with the scores of its best units.

import { svg } from "../parts/dom.js";
import { clipped, number, text } from "../parts/format.js";
import { tip } from "../parts/tip.js";
import * as axes from "./axes.js";

const ROW = 34;

/** `rows` are best first. `nothing` is the score of a unit that says nothing. */
export function layersChart(rows, order, nothing, address) {
  const layers = order.filter((layer) => rows.some((row) => row.layer === layer));
  const byLayer = layers.map((layer) => rows.filter((row) => row.layer === layer));
  const names = layers.map((layer) => clipped(layer, 22));
  const left = Math.max(...names.map((name) => axes.textWidth(name, 12))) + 16;
  const ends = byLayer.flatMap(([best]) => [best.low, best.high, best.held_out_score]);
  const spread = axes.padded(axes.extent([nothing, ...ends, ...rows.map((row) => row.score)]));
  const bottom = ROW * layers.length;

  return axes.chart("The best units of each layer", (width) => {
    const x = axes.scale(spread, [left, width - 64]);
    const dot = (row, y, isBest) => {
      const facts = { score: number(row.score) };
      if ("held_out_score" in row) facts["held out"] = number(row.held_out_score);
      if (row.label != null) facts.label = clipped(text(row.label), 80);
      const kind = isBest ? "dot" : "dot faint";
      const mark = svg("circle", { class: kind, cx: x(row.score), cy: y, r: isBest ? 5 : 3.5 });
      const name = `${row.layer}[${row.unit}]`;
      return svg("a", { href: address(row), tabindex: -1, ...tip(name, facts) }, mark);
    };
    const layerMarks = ([best, ...rest], at) => {
      const y = ROW * (at + 0.5);
      const held = best.held_out_score;
      return [
        axes.line("grid", left, y, x.to, y),
        axes.label(names[at], 0, y + 4, "start", { class: "name" }),
        rest.map((row) => dot(row, y, false)),
        best.low != null && axes.line("interval", x(best.low), y, x(best.high), y),
        held != null && svg("circle", { class: "ring", cx: x(held), cy: y, r: 7 }),
        dot(best, y, true),
        axes.label(number(best.score), width, y + 4, "end", { class: "name" }),
      ];
    };
    const zero = axes.line("zero", x(nothing), 0, x(nothing), bottom);
    return {
      height: bottom + 24,
      marks: [zero, byLayer.map(layerMarks), axes.horizontalAxis(x, bottom, width)],
    };
  });
}
