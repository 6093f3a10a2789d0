// The lane that divides each column of a GPU's time among the phases.

import { formatDuration, formatPercent } from "page/format.js";
import { columnKey, fillRuns, gapKey } from "page/lanes.js";
import { endsOf, timeBefore, timeBeforeInBins } from "page/spans.js";

/** @import {Frame, Lane} from "page/lanes.js" */
/** @import {Gpu} from "page/run.js" */
/** @import {TimeBefore} from "page/spans.js" */
/** @import {Report} from "page/types.js" */
/**
 * @typedef {object} Shares What the lane shows.
 * @property {(frame: Frame) => {shares: [colour: number, shares: Float64Array][], totals: Float64Array}} at
 * @property {(frame: Frame, x: number) => number} unrecorded
 * @property {Lane["keyAt"]} keyAt
 */

/** How a GPU's time divides among the phases. Its lanes share this. @implements {Shares} */
export class PhaseShares {
  /** @type {[colour: number, before: TimeBefore][] | undefined} */
  #exact;
  /** @type {{frame: Frame, shares: [colour: number, shares: Float64Array][], totals: Float64Array} | undefined} */
  #measured;

  /** @param {Gpu} gpu */
  constructor(gpu) {
    const { overview, lost } = gpu.data;
    this.gpu = gpu;
    this.lost = timeBefore(lost.start.slice(), endsOf(lost));
    /** @type {[colour: number, before: TimeBefore][] | null} */
    this.rough =
      overview &&
      Object.entries(overview.perMille).map(([colour, bins]) => [
        Number(colour),
        timeBeforeInBins(bins, overview.binNs, gpu.run.data.first),
      ]);
  }

  /** For each colour, the part of each column's time that it takes. @param {Frame} frame */
  at(frame) {
    if (this.#measured?.frame === frame) return this.#measured;
    const isExact = this.gpu.run.holdsAll([frame.time(0), frame.time(frame.columns)]);
    const totals = new Float64Array(frame.columns);
    /** @type {[number, Float64Array][]} */
    const shares = (!isExact && this.rough ? this.rough : (this.#exact ??= this.#index())).map(
      ([colour, before]) => {
        const share = new Float64Array(frame.columns);
        for (let x = 0, earlier = before(frame.time(0)); x < frame.columns; x++) {
          const later = before(frame.time(x + 1));
          share[x] = (later - earlier) / frame.columnNs;
          totals[x] += share[x];
          earlier = later;
        }
        return [colour, share];
      },
    );
    this.#measured = { frame, shares, totals };
    return this.#measured;
  }

  /**
   * The part of a column in which work was launched that has no record. It is not known to be
   * idle.
   * @param {Frame} frame
   * @param {number} x
   */
  unrecorded(frame, x) {
    const lost = (this.lost(frame.time(x + 1)) - this.lost(frame.time(x))) / frame.columnNs;
    return Math.min(lost, Math.max(1 - this.at(frame).totals[x], 0));
  }

  /** @param {Frame} frame @param {number} x */
  keyAt(frame, x) {
    const { gpu } = this;
    for (const stream of gpu.streams) {
      const i = stream.dominant(frame.time(x), frame.time(x + 1));
      if (i >= 0) return `launch:${stream.number}:${i}`;
    }
    return gapKey(gpu, frame.time(x + 0.5)) || columnKey(gpu, frame, x);
  }

  /** @returns {[number, TimeBefore][]} */
  #index() {
    const { streams, run } = this.gpu;
    const colours = Uint8Array.from(run.items, (item) => item.colour);
    const counts = new Int32Array(256);
    for (const { ids } of streams) for (let i = 0; i < ids.length; i++) counts[colours[ids[i]]]++;
    const [starts, ends] = [0, 1].map(() => Array.from(counts, (count) => new Float64Array(count)));
    const filled = new Int32Array(256);
    for (const { ids, start, duration } of streams) {
      for (let i = 0; i < ids.length; i++) {
        const colour = colours[ids[i]];
        const at = filled[colour]++;
        starts[colour][at] = start[i];
        ends[colour][at] = start[i] + duration[i];
      }
    }
    return [...counts.keys()]
      .filter((colour) => counts[colour])
      .map((colour) => [colour, timeBefore(starts[colour], ends[colour])]);
  }
}

/** @implements {Lane} */
export class PhaseLane {
  /** @param {Pick<Report, "colours">} report @param {Shares} phases */
  constructor(report, phases, title = "Phases", height = 44) {
    this.colours = report.colours;
    this.phases = phases;
    this.title = title;
    this.height = height;
  }

  /** @param {Frame} frame @param {CanvasRenderingContext2D} context */
  draw(frame, context) {
    const { shares, totals } = this.phases.at(frame);
    const filled = new Float64Array(frame.columns);
    fillRuns(frame, context, 0, this.height, (x) =>
      this.phases.unrecorded(frame, x) > 1e-6 ? "#88888833" : null,
    );
    for (const [colour, share] of shares) {
      context.fillStyle = this.colours[colour][1];
      for (let x = 0; x < frame.columns; x++) {
        if (share[x] < 1e-6) continue;
        // Kernels that run at once share the height. A nearly idle column still shows that something ran.
        const height =
          ((this.height * share[x]) / totals[x]) * Math.min(Math.max(totals[x], 0.03), 1);
        filled[x] += height;
        context.fillRect(x, this.height - filled[x], 1, height);
      }
    }
  }

  /** @param {Frame} frame @param {number} x */
  describe(frame, x) {
    const { shares, totals } = this.phases.at(frame);
    const unrecorded = this.phases.unrecorded(frame, x);
    /** @type {[string, number][]} */
    const parts = shares.map(([colour, share]) => [this.colours[colour][0], share[x]]);
    parts.push(["records lost", unrecorded], ["idle", 1 - totals[x] - unrecorded]);
    const lines = parts.filter(([, share]) => share > 5e-4).toSorted((a, b) => b[1] - a[1]);
    return [
      `${formatDuration(frame.columnNs)} here`,
      ...lines.map(([name, share]) => `${name} ${formatPercent(100 * share)}`),
    ];
  }

  /** @param {Frame} frame @param {number} x */
  keyAt(frame, x) {
    return this.phases.keyAt(frame, x);
  }
}
