// Lanes under one axis, drawn for a view. The report's timeline and the page of two runs are both made of this.

import { heatColours } from "page/colours.js";
import { byId } from "page/dom.js";
import { formatDuration, formatTime } from "page/format.js";
import { Row } from "page/rows.js";

/** @import {Frame, Lane} from "page/lanes.js" */
/** @import {Interval} from "page/types.js" */
/** @import {View} from "page/view.js" */

const TICK_COLUMNS = 110;

export class LanePane {
  pane = byId("lanes");
  axis = new Row(axisLane(), null);
  /** Those that show, from the top. */
  rows = [this.axis];
  /** A stretch that is being dragged out. @type {Interval | null} */
  draft = null;
  /** Called after each drawing. */
  onDrawn = () => {};
  #dark = matchMedia("(prefers-color-scheme: dark)");
  #pending = 0;
  /** @type {Frame | null} */
  #frame = null;

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.axis.element.id = "axis";
    byId("pinned").append(this.axis.element);
    view.state.listen(() => this.redraw());
    this.pane.onscroll = () => this.#schedule();
    new ResizeObserver(() => this.redraw()).observe(this.axis.element);
    this.#dark.addEventListener("change", () => this.redraw());
  }

  /** @returns {Pick<Frame, "selection" | "passing">} */
  get chosen() {
    return { selection: null, passing: [] };
  }

  get frame() {
    if (this.#frame) return this.#frame;
    const [from, to] = this.view.view;
    const style = getComputedStyle(this.pane);
    const columns = Math.max(this.axis.canvas?.clientWidth ?? 0, 1);
    const columnNs = (to - from) / columns;
    const [text, line, panel] = ["text", "line", "panel"].map((name) =>
      style.getPropertyValue(`--${name}`).trim(),
    );
    /** @type {Frame} */
    const frame = {
      columns,
      columnNs,
      ...this.chosen,
      theme: { text, line, panel },
      heat: heatColours(this.#dark.matches),
      time: (x) => from + x * columnNs,
      x: (time) => (time - from) / columnNs,
    };
    this.#frame = frame;
    return frame;
  }

  /** Where the lanes' canvases begin on the screen. */
  get left() {
    return this.axis.canvas?.getBoundingClientRect().left ?? 0;
  }

  redraw() {
    this.#frame = null;
    this.#schedule();
  }

  draw() {
    cancelAnimationFrame(this.#pending);
    this.#pending = 0;
    this.paint(this.frame);
    this.onDrawn();
  }

  /** @param {Frame} frame */
  paint(frame) {
    for (const row of this.rows) row.draw(frame);
    placeBand(byId("stretch-band"), frame, this.draft);
  }

  #schedule() {
    this.#pending ||= requestAnimationFrame(() => this.draw());
  }
}

/** @param {HTMLElement} band @param {Frame} frame @param {Interval | null} times */
export function placeBand(band, frame, times) {
  band.hidden = !times;
  if (!times) return;
  const [left, right] = times
    .map((time) => Math.min(Math.max(frame.x(time), -4), frame.columns + 4))
    .toSorted((a, b) => a - b);
  Object.assign(band.style, { left: `${left}px`, width: `${right - left}px` });
  band.dataset.length = right - left > 50 ? formatDuration(Math.abs(times[1] - times[0])) : "";
}

/** @returns {Lane} */
function axisLane() {
  return {
    title: "time",
    height: 20,
    describe: (frame, x) => [
      formatTime(frame.time(x), frame.columnNs),
      "Drag here to select a stretch",
    ],
    keyAt: () => "",
    draw(frame, context) {
      const least = TICK_COLUMNS * frame.columnNs;
      const power = 10 ** Math.floor(Math.log10(least));
      const step = power * ([1, 2, 5].find((multiple) => multiple * power >= least) ?? 10);
      context.fillStyle = frame.theme.text;
      for (
        let tick = Math.ceil(frame.time(0) / step);
        frame.x(tick * step) < frame.columns;
        tick++
      ) {
        const x = Math.round(frame.x(tick * step));
        context.fillRect(x, 3, 1, 14);
        if (x < frame.columns - 60) context.fillText(formatTime(tick * step, step), x + 4, 10);
      }
    },
  };
}
