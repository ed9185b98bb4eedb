// Points as a line, or as candles, with a cursor that reads out their exact values.

import { numberTicks, timeTicks } from "./axes.js";
import { element, h, oncePerFrame, onResize, render } from "../shared/dom.js";

const [LEFT, TOP, BOTTOM] = [14, 12, 26];
const AROUND_ONE = { time: 30_000, date: 2 * 86_400_000, number: 1 };

export class Plot {
  #points = [];
  #options = {};
  /** The point under the cursor, by its `id`. */
  #readId = null;
  #x = null;

  constructor(signal) {
    this.draw = oncePerFrame(() => this.#draw());
    const behaviour = {
      tabindex: 0,
      role: "group",
      onpointermove: (event) => this.#readNear(event.clientX - this.node.getBoundingClientRect().left),
      onpointerleave: () => this.#read(null),
      onblur: () => this.#read(null),
      onkeydown: (event) => this.#press(event),
    };
    this.node = element(h("div.plot", behaviour));
    onResize(this.node, this.draw, signal);
  }

  /**
   * A point has an `id`, `x`, `ys` (one number, or open, high, low and close), and `when` and `values` as they are to
   * be read out. `options` are `label`, `names` (of the values) and `scale` (time, date or number).
   */
  show(points, options) {
    [this.#points, this.#options] = [points, options];
    this.node.setAttribute("aria-label", options.label);
    this.draw();
  }

  #read(point) {
    this.#readId = point?.id ?? null;
    this.draw();
  }

  #readNear(pixel) {
    const distance = (point) => Math.abs(this.#x(point.x) - pixel);
    if (this.#x && this.#points.length)
      this.#read(this.#points.reduce((best, one) => (distance(one) < distance(best) ? one : best)));
  }

  #press(event) {
    const points = this.#points;
    const stride = Math.ceil(points.length / 20);
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -stride, PageDown: stride, Home: -Infinity, End: Infinity }[
      event.key
    ];
    if (!step || event.altKey) return;
    event.preventDefault();
    const at = points.findIndex((point) => point.id === this.#readId);
    this.#read(points[Math.max(0, Math.min((at < 0 ? points.length : at) + step, points.length - 1))]);
  }

  #draw() {
    const [points, { scale, names }] = [this.#points, this.#options];
    const { clientWidth: width, clientHeight: height } = this.node;
    const numbers = points.flatMap((point) => point.ys).filter(Number.isFinite);
    if (!numbers.length || !width) return render(this.node);

    const isCandles = points[0].ys.length > 1;
    const [low, high] = padded(Math.min(...numbers), Math.max(...numbers), 0.08);
    const [start, end] = padded(points[0].x, points.at(-1).x, isCandles ? 0.6 / points.length : 0, AROUND_ONE[scale]);
    const levels = numberTicks(low, high, Math.max(2, height / 38));
    const right = width - 22 - 6.8 * Math.max(4, ...levels.map(([, label]) => label.length));
    const bottom = height - BOTTOM;
    const x = (this.#x = (value) => round(LEFT + ((value - start) / (end - start)) * (right - LEFT)));
    const y = (value) => round(bottom - ((value - low) / (high - low)) * (bottom - TOP));
    const most = Math.max(2, (right - LEFT) / 100);
    const moments = scale === "number" ? numberTicks(start, end, most) : timeTicks(start, end, most, scale === "date");
    const read = points.find((point) => point.id === this.#readId);
    const marked = read ?? points.at(-1);

    render(
      this.node,
      h(
        "svg",
        { width, height, "aria-hidden": true },
        h("linearGradient", { id: "fade", x2: 0, y2: 1 }, h("stop", { offset: 0 }), h("stop", { offset: 1 })),
        h("path.rules", { d: levels.map(([value]) => `M${LEFT} ${Math.round(y(value)) + 0.5}H${right}`).join("") }),
        h(
          "g",
          levels.map(([value, label]) => h("text", { x: right + 10, y: y(value) + 4 }, label)),
        ),
        h(
          "g.moments",
          moments
            .filter(([value]) => x(value) > 32)
            .map(([value, label]) => h("text", { x: x(value), y: height - 8 }, label)),
        ),
        isCandles ? candles(points, x, y, (right - LEFT) / points.length) : line(points, x, y, bottom),
        read && h("path.cursor", { key: "cursor", d: `M${x(read.x)} ${TOP}V${bottom}` }),
        !isCandles && Number.isFinite(marked.ys[0]) && h("circle.mark", { cx: x(marked.x), cy: y(marked.ys[0]), r: 4 }),
      ),
      h(
        "div.readout",
        {
          role: "status",
          hidden: !read,
          style: read && (x(read.x) > width / 2 ? `right: ${width - x(read.x) + 10}px` : `left: ${x(read.x) + 10}px`),
        },
        read && [
          h("div.muted", read.when),
          names.map((name, at) => h("div.pair", h("span", name, " "), h("strong", read.values[at]))),
        ],
      ),
    );
  }
}

const round = (pixel) => Math.round(pixel * 10) / 10;

function padded(low, high, share, least = 1) {
  const isFlat = high - low <= Math.abs(high) * 1e-14;
  const room = isFlat ? Math.max(least, Math.abs(high) * 1e-12) : (high - low) * share;
  return [low - room, high + room];
}

/** Null and NaN break the line. Of the points in one pixel's width, the lowest and highest are drawn. */
function line(points, x, y, bottom) {
  const runs = [[]];
  for (const point of points) {
    const [run, at] = [runs.at(-1), [x(point.x), y(point.ys[0])]];
    if (!Number.isFinite(point.ys[0])) run.length && runs.push([]);
    else if (Math.floor(run.at(-1)?.[0][0]) === Math.floor(at[0])) run.at(-1).push(at);
    else run.push([at]);
  }
  const extremes = (column) => {
    const heights = column.map(([, height]) => height);
    const kept = [heights.indexOf(Math.min(...heights)), heights.indexOf(Math.max(...heights)), column.length - 1];
    return column.filter((_, at) => kept.includes(at));
  };
  const paths = runs.filter((run) => run.length).map((run) => run.flatMap(extremes));
  return h(
    "g",
    { key: "line" },
    h("path.area", { d: paths.map((path) => `M${path.join("L")}V${bottom}H${path[0][0]}Z`).join("") }),
    h("path.line", { d: paths.map((path) => `M${path.join("L")}h0.01`).join("") }),
  );
}

function candles(points, x, y, room) {
  const half = Math.max(0.5, Math.min(9, room * 0.3));
  const shape = ({ x: at, ys }) => {
    const [open, high, low, close] = ys.map(y);
    return `M${x(at)} ${high}V${low}M${x(at) - half} ${open}h${2 * half}V${close}h${-2 * half}Z`;
  };
  const whole = points.filter((point) => point.ys.every(Number.isFinite));
  const path = (name, isRising) =>
    h(`path.candles.${name}`, {
      d: whole
        .filter(({ ys }) => ys[3] >= ys[0] === isRising)
        .map(shape)
        .join(""),
    });
  return h("g", { key: "candles" }, path("up", true), path("down", false));
}
