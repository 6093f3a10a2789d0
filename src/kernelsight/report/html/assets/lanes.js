// What a lane of the timeline is, and the commonest one: spans in a row.

import { inkOn } from "page/colours.js";
import { formatDuration } from "page/format.js";

/** @import {Gpu} from "page/run.js" */
/** @import {Selection} from "page/selection.js" */
/** @import {Track} from "page/spans.js" */
/**
 * @typedef {object} Frame The view, as it is drawn.
 * @property {number} columns
 * @property {number} columnNs
 * @property {(x: number) => number} time
 * @property {(time: number) => number} x
 * @property {string[]} heat
 * @property {{text: string, line: string, panel: string}} theme
 * @property {Selection | null} selection
 * @property {boolean[]} passing
 */
/**
 * @typedef {object} Lane
 * @property {string} title
 * @property {number} height
 * @property {string} [className] Of its row.
 * @property {(frame: Frame, context: CanvasRenderingContext2D) => void} draw
 * @property {(frame: Frame, x: number) => string[] | null} describe
 * @property {(frame: Frame, x: number) => string} keyAt What a click there selects.
 */
/**
 * @typedef {object} SpanStyle Each function takes a position in the lane's track.
 * @property {(i: number, frame: Frame) => string} colour
 * @property {(i: number) => string} caption
 * @property {(i: number) => string} key
 * @property {(i: number) => (string | false | undefined)[]} [lines] For the tooltip.
 * @property {(selection: Selection) => number} [find] Its position, or -1. By default it is found by its times and key.
 * @property {number} [leastColumns] Narrower spans are not drawn.
 * @property {Gpu} [gpu] A click between spans selects its gap.
 */

/** A click this near a span hits it. */
const SLACK_COLUMNS = 3;

/**
 * One fillRect for each run of columns that look the same.
 * @param {Frame} frame
 * @param {CanvasRenderingContext2D} context
 * @param {number} top
 * @param {number} height
 * @param {(x: number) => string | null} colourAt
 */
export function fillRuns(frame, context, top, height, colourAt) {
  /** @type {string | null} */
  let current = null;
  for (let x = 0, from = 0; x <= frame.columns; x++) {
    const colour = x < frame.columns ? colourAt(x) : null;
    if (colour === current) continue;
    if (current) {
      context.fillStyle = current;
      context.fillRect(from, top, x - from, height);
    }
    from = x;
    current = colour;
  }
}

/** The key of one column's time. @param {Gpu} gpu @param {Frame} frame @param {number} x */
export function columnKey(gpu, frame, x) {
  return `place:${gpu.data.number}:${Math.floor(frame.time(x))}:${Math.ceil(frame.time(x + 1))}`;
}

/** @param {Gpu} gpu @param {number} time */
export function gapKey(gpu, time) {
  const i = gpu.gaps.dominant(time, time + 1);
  return i < 0 ? "" : `gap:${gpu.data.number}:${i}`;
}

/** @implements {Lane} */
export class SpanLane {
  height = 18;

  /** @param {string} title @param {Track} track @param {SpanStyle} style */
  constructor(title, track, style) {
    this.title = title;
    this.track = track;
    this.style = style;
  }

  /** @param {Selection | null} selection */
  find(selection) {
    if (!selection) return -1;
    if (this.style.find) return this.style.find(selection);
    const i = this.track.find(selection.start, selection.end);
    return i >= 0 && this.style.key(i) === selection.key ? i : -1;
  }

  /** @param {Frame} frame @param {CanvasRenderingContext2D} context */
  draw(frame, context) {
    const { style, height } = this;
    const shown = new Int32Array(frame.columns);
    for (let x = 0; x < frame.columns; x++) shown[x] = this.#spanAt(frame, x, 0);
    fillRuns(frame, context, 0, height, (x) =>
      shown[x] < 0 ? null : style.colour(shown[x], frame),
    );
    for (let x = 0, from = 0; x <= frame.columns; x++) {
      if (shown[x] === shown[from]) continue;
      if (shown[from] >= 0 && x - from > 5) context.clearRect(x - 1, 0, 1, height);
      if (shown[from] >= 0 && x - from > 28) {
        context.fillStyle = inkOn(style.colour(shown[from], frame));
        context.fillText(clipped(context, style.caption(shown[from]), x - from - 7), from + 3, 9);
      }
      from = x;
    }
    if (frame.selection && this.find(frame.selection) >= 0) {
      this.#outline(frame, context, frame.selection);
    }
  }

  /** @param {Frame} frame @param {number} x */
  describe(frame, x) {
    const i = this.#spanNear(frame, x);
    const { style } = this;
    if (i < 0) return null;
    const lines = [
      style.caption(i),
      formatDuration(this.track.duration[i]),
      ...(style.lines?.(i) ?? []),
    ];
    return /** @type {string[]} */ (lines.filter(Boolean));
  }

  /** @param {Frame} frame @param {number} x */
  keyAt(frame, x) {
    const i = this.#spanNear(frame, x);
    const { gpu, key } = this.style;
    return i >= 0 ? key(i) : gpu ? gapKey(gpu, frame.time(x + 0.5)) : "";
  }

  /** @param {Frame} frame @param {number} x */
  #spanNear(frame, x) {
    const i = this.#spanAt(frame, x, 0);
    return i >= 0 ? i : this.#spanAt(frame, x, SLACK_COLUMNS);
  }

  /** @param {Frame} frame @param {number} x @param {number} slack */
  #spanAt(frame, x, slack) {
    const i = this.track.dominant(frame.time(x - slack), frame.time(x + 1 + slack));
    return i >= 0 && this.track.duration[i] >= (this.style.leastColumns ?? 0) * frame.columnNs
      ? i
      : -1;
  }

  /**
   * Its ends have two lines, so that one shows on any colour.
   * @param {Frame} frame
   * @param {CanvasRenderingContext2D} context
   * @param {Selection} span
   */
  #outline(frame, context, { start, end }) {
    const [left, right] = [start, end].map((time) =>
      Math.round(Math.min(Math.max(frame.x(time), -9), frame.columns + 9)),
    );
    context.lineWidth = 2;
    context.strokeStyle = frame.theme.text;
    context.strokeRect(left - 2, 1, right - left + 4, this.height - 2);
    context.fillStyle = frame.theme.panel;
    for (const x of [left - 1, right]) context.fillRect(x, 2, 1, this.height - 4);
  }
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} width */
function clipped(context, text, width) {
  const full = context.measureText(text).width;
  return full <= width
    ? text
    : `${text.slice(0, Math.max(Math.floor((text.length * width) / full) - 2, 0))}…`;
}
