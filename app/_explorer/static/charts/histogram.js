import { svg } from "../parts/dom.js";
import { count, number } from "../parts/format.js";
import { tip } from "../parts/tip.js";
import { chart, horizontalAxis, scale, verticalAxis } from "./axes.js";

const [LEFT, TOP, BOTTOM] = [48, 10, 236];

export function histogramChart(bins, name) {
  return chart(`A histogram of ${name}`, (width) => {
    const x = scale([bins[0].low, bins.at(-1).high], [LEFT, width - 14]);
    const y = scale([0, Math.max(...bins.map((bin) => bin.n))], [BOTTOM, TOP]);
    const bars = bins.map(({ low, high, n, share }) => {
      const facts = { tokens: count(n), share: `${number(100 * share)}%` };
      const across = { x: x(low), width: Math.max(x(high) - x(low) - 1, 1) };
      const height = n && Math.max(BOTTOM - y(n), 1); // no bin with a token looks empty
      const side = low + high < 0 ? "below" : "above";
      return svg(
        "g",
        { class: "hover", ...tip(`${number(low)} to ${number(high)}`, facts) },
        svg("rect", { class: "target", ...across, y: TOP, height: BOTTOM - TOP }),
        svg("rect", { class: `bar ${side}`, ...across, y: BOTTOM - height, height }),
      );
    });
    const marks = [verticalAxis(y, LEFT, x.to, 1), bars, horizontalAxis(x, BOTTOM)];
    return { height: BOTTOM + 24, marks };
  });
}
