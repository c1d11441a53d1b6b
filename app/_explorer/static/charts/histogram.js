import { svg } from "../parts/dom.js";
import { count, number, range } from "../parts/format.js";
import { tip } from "../parts/tip.js";
import { axisWidth, chart, horizontalAxis, scale, verticalAxis } from "./axes.js";

const [TOP, BOTTOM] = [10, 236];

export function histogramChart(bins, name) {
  return chart(`A histogram of ${name}`, (width) => {
    const y = scale([0, Math.max(...bins.map((bin) => bin.n))], [BOTTOM, TOP]);
    const x = scale([bins[0].low, bins.at(-1).high], [axisWidth(y, 1), width - 14]);
    const bars = bins.map(({ low, high, n, share }) => {
      const facts = { tokens: count(n), share: `${number(100 * share)}%` };
      const across = { x: x(low), width: Math.max(x(high) - x(low) - 1, 1) };
      const height = n && Math.max(BOTTOM - y(n), 1); // no bin with a token looks empty
      const side = low + high < 0 ? "below" : "above";
      return svg(
        "g",
        { class: "hover", ...tip(range(low, high), facts) },
        svg("rect", { class: "target", ...across, y: TOP, height: BOTTOM - TOP }),
        svg("rect", { class: `bar ${side}`, ...across, y: BOTTOM - height, height }),
      );
    });
    const marks = [verticalAxis(y, x.from, x.to, 1), bars, horizontalAxis(x, BOTTOM, width)];
    return { height: BOTTOM + 24, marks };
  });
}
