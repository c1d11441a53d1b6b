// Scales, axes, and a frame that draws again when its width changes.

import { h, svg } from "../parts/dom.js";

const ruler = document.createElement("canvas").getContext("2d");

export function textWidth(shown, size) {
  ruler.font = `${size}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(shown).width;
}

export function extent(values) {
  const known = values.filter((value) => typeof value === "number");
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 0];
  return low === high ? [low - 0.5, high + 0.5] : [low, high];
}

export function padded([low, high]) {
  return [low - (high - low) * 0.05, high + (high - low) * 0.05];
}

export function scale([low, high], [from, to]) {
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  return Object.assign(place, { low, high, from, to });
}

/** About `wanted` round values, as [value, label]. */
export function ticks({ low, high }, wanted, leastStep = 0) {
  const rough = (high - low) / Math.max(wanted, 2);
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= rough * 0.8);
  const step = Math.max(round, leastStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => {
    const value = +((first + at) * step).toPrecision(12);
    const isThousands = step >= 1000 && step < 1e6 && value !== 0;
    return [value, isThousands ? `${value / 1000}k` : String(value)];
  });
}

export function line(kind, x1, y1, x2, y2) {
  return svg("line", { class: kind, x1, y1, x2, y2 });
}

export function label(shown, x, y, anchor = "middle", attributes = {}) {
  return svg("text", { x, y, "text-anchor": anchor, ...attributes }, shown);
}

function verticalTicks(y, leastStep) {
  return ticks(y, Math.abs(y.to - y.from) / 45, leastStep);
}

function widest(labelled) {
  return Math.max(0, ...labelled.map(([, shown]) => textWidth(shown, 11)));
}

/** The room that `verticalAxis` needs at its left. */
export function axisWidth(y, leastStep) {
  return Math.max(widest(verticalTicks(y, leastStep)) + 12, 32);
}

/** Labels at the left, with grid lines across to `right`. */
export function verticalAxis(y, left, right, leastStep) {
  return verticalTicks(y, leastStep).map(([value, shown]) => [
    line(value === 0 ? "zero" : "grid", left, y(value), right, y(value)),
    label(shown, left - 8, y(value) + 4, "end"),
  ]);
}

/** Long labels are fewer, and none reaches beyond the chart's `width`. */
export function horizontalAxis(x, bottom, width, leastStep) {
  const spaced = (gap) => ticks(x, (x.to - x.from) / gap, leastStep);
  return spaced(Math.max(80, 1.6 * widest(spaced(80)))).map(([value, shown]) => {
    const half = textWidth(shown, 11) / 2 + 1;
    return [
      line("zero", x(value), bottom, x(value), bottom + 4),
      label(shown, Math.max(half, Math.min(x(value), width - half)), bottom + 17),
    ];
  });
}

/** Calls `draw` once the frame is in the page, and whenever its width changes. */
export function whenResized(frame, draw) {
  let drawn = 0;
  const redraw = () => {
    if (!frame.clientWidth || frame.clientWidth === drawn) return;
    drawn = frame.clientWidth;
    draw();
  };
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(frame);
  queueMicrotask(redraw);
  return frame;
}

/** `draw(width)` gives {height, marks}, and a `width` if it needs more. */
export function chart(description, draw) {
  const frame = h("div", { class: "chart scroll" });
  return whenResized(frame, () => {
    const { height, marks, width = frame.clientWidth } = draw(frame.clientWidth);
    frame.replaceChildren(svg("svg", { width, height, "aria-label": description }, marks));
  });
}
