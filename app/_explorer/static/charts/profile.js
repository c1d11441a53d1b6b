// A unit's mean and quartiles in each group: along a number, or for classes in order of mean.

import { svg } from "../parts/dom.js";
import { clipped, count, number, range, text } from "../parts/format.js";
import { tip } from "../parts/tip.js";
import * as axes from "./axes.js";

const [TOP, HEIGHT] = [10, 260];
const LEAST_STEP = 12;

/** If the groups are bins, `ranges` has the {low, high} of each. */
export function profileChart(groups, key, name, ranges) {
  const isNumeric = groups.every((group) => typeof group[key] === "number");
  const shown = isNumeric ? groups : groups.toSorted((a, b) => b.mean - a.mean);
  const labels = shown.map((group) => clipped(text(group[key]), 14));
  const longest = Math.max(...labels.map((text) => axes.textWidth(text, 11)));

  const spread = axes.padded(axes.extent(shown.flatMap(({ q1, q3, mean }) => [q1, q3, mean])));
  const heights = (isUpright) =>
    axes.scale(spread, [HEIGHT - (isUpright ? longest + 12 : 24), TOP]);
  const margin = Math.max(axes.axisWidth(heights(true)), axes.axisWidth(heights(false)));

  return axes.chart(`${name} by ${key}`, (room) => {
    const width = isNumeric ? room : Math.max(room, margin + 8 + LEAST_STEP * shown.length);
    const step = (width - 8 - margin) / shown.length;
    const isUpright = !isNumeric && longest + 6 > step;
    const y = heights(isUpright);
    const bottom = y.from;
    const places = shown.map((group, at) => (isNumeric ? group[key] : at));
    const x = axes.scale(axes.extent(places), [margin + step / 2, width - 8 - step / 2]);

    const named = (text, at) => {
      const [left, top] = [x(at) + (isUpright ? 4 : 0), bottom + (isUpright ? 8 : 17)];
      const turned = isUpright ? { transform: `rotate(-90 ${left} ${top})` } : {};
      return axes.label(text, left, top, isUpright ? "end" : "middle", turned);
    };
    const points = shown.map((group, at) => `${x(places[at])},${y(group.mean)}`).join(" ");
    const within = (value) => Math.max(margin, Math.min(x(value), width - 8));
    const reach = ({ low, high }, at) =>
      axes.line("reach", within(low), y(shown[at].mean), within(high), y(shown[at].mean));
    const title = (group, at) =>
      `${key} = ${ranges ? range(ranges[at].low, ranges[at].high) : number(group[key])}`;
    const leastStep = places.every(Number.isInteger) ? 1 : 0;
    const marks = [
      axes.verticalAxis(y, margin, width - 8),
      isNumeric && axes.horizontalAxis(x, bottom, width, leastStep),
      isNumeric ? svg("polyline", { class: "trace", points }) : labels.map(named),
      isNumeric && ranges?.map(reach),
      shown.map((group, at) => box(group, title(group, at), x(places[at]), y, step)),
    ];
    return { width, height: HEIGHT, marks };
  });
}

function box({ n, mean, sd, q1, median, q3 }, title, x, y, step) {
  const half = Math.min(step * 0.3, 14);
  const facts = {
    mean: number(mean),
    sd: number(sd),
    median: number(median),
    quartiles: range(q1, q3),
    tokens: count(n),
  };
  const target = { x: x - step / 2, width: step, y: y.to, height: y.from - y.to };
  return svg(
    "g",
    { class: "hover", ...tip(title, facts) },
    svg("rect", { class: "target", ...target }),
    svg("rect", { class: "box", x: x - half, width: 2 * half, y: y(q3), height: y(q1) - y(q3) }),
    axes.line("median", x - half, y(median), x + half, y(median)),
    svg("circle", { class: "dot", cx: x, cy: y(mean), r: 3.5 }),
  );
}
