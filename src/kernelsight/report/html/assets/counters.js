// The counters' lanes. What was measured, what is inferred and what is unknown look different.

import { formatPercent } from "page/format.js";
import { columnKey, fillRuns } from "page/lanes.js";
import { Track, countBelow, endsOf, runningSum, timeBefore } from "page/spans.js";

/** @import {Frame, Lane} from "page/lanes.js" */
/** @import {Gpu} from "page/run.js" */
/** @import {Interval} from "page/types.js" */
/**
 * @typedef {object} Sampled What is known of a stretch of time.
 * @property {number} first Its samples are from this one up to `last`.
 * @property {number} last
 * @property {number} covered The share of it that they cover.
 * @property {[counters: Record<string, number> | undefined, share: number][]} mix The kernel shapes that ran in it.
 */

const MISSING = 255;
/** Samples measure a stretch only if they cover this much of it. */
const MEASURED_SHARE = 0.5;
const PICKS = 32;
const GOLDEN = (Math.sqrt(5) - 1) / 2;

/** @type {WeakMap<Gpu, Samples>} */
const indexes = new WeakMap();

/** One GPU's samples. */
export class Samples {
  /** @type {{frame: Frame, columns: Sampled[]} | undefined} */
  #drawn;

  /** @param {Gpu} gpu */
  static of(gpu) {
    const samples = indexes.get(gpu) ?? new Samples(gpu);
    indexes.set(gpu, samples);
    return samples;
  }

  /** @param {Gpu} gpu */
  constructor(gpu) {
    const { samples } = gpu.data;
    this.gpu = gpu;
    this.track = new Track(samples);
    this.sampledBefore = timeBefore(samples.start.slice(), endsOf(samples));
    this.sums = samples.start.length
      ? gpu.streams.map((stream) => runningSum(stream.duration))
      : [];
    this.channels = new Map(
      Object.entries(samples.values).map(([name, values]) => [
        name,
        {
          sums: runningSum(values.map((value) => (value === MISSING ? 0 : value))),
          counts: runningSum(values.map((value) => (value === MISSING ? 0 : 1))),
        },
      ]),
    );
  }

  /** @param {Frame} frame */
  at(frame) {
    if (this.#drawn?.frame !== frame) {
      this.#drawn = {
        frame,
        columns: Array.from({ length: frame.columns }, (_, x) =>
          this.within(frame.time(x), frame.time(x + 1)),
        ),
      };
    }
    return this.#drawn.columns;
  }

  /** @param {number} from @param {number} to @returns {Sampled} */
  within(from, to) {
    const [first, last] = this.track.between(from, to);
    const covered = (this.sampledBefore(to) - this.sampledBefore(from)) / (to - from);
    return {
      first,
      last,
      covered,
      mix: covered < MEASURED_SHARE && this.gpu.run.holdsAll([from, to]) ? this.#mix(from, to) : [],
    };
  }

  /** NaN if it was not. @param {string} name @param {Sampled} stretch */
  measured(name, stretch) {
    return stretch.covered >= MEASURED_SHARE ? this.#sampled(name, stretch) : NaN;
  }

  /**
   * From the same kernel shapes at other times.
   * @param {string} name
   * @param {Pick<Sampled, "mix">} stretch
   */
  inferred(name, { mix }) {
    let sum = 0;
    let known = 0;
    let busy = 0;
    for (const [counters, share] of mix) {
      busy += share;
      if (counters?.[name] === undefined) continue;
      sum += share * counters[name];
      known += share;
    }
    return known > 0.5 * busy ? (sum * Math.min(busy, 1)) / known : NaN;
  }

  /**
   * For what was not measured: by its shapes, or else by the few samples in it.
   * @param {string} name
   * @param {Sampled} stretch
   */
  estimated(name, stretch) {
    const inferred = this.inferred(name, stretch);
    return inferred >= 0 || stretch.covered >= MEASURED_SHARE || !stretch.covered
      ? inferred
      : this.#sampled(name, stretch);
  }

  /**
   * The first burst that starts after a time, or else the run's first.
   * @param {number} time
   * @returns {Interval}
   */
  burstAfter(time) {
    const { start, duration, length } = this.track;
    const begins = (/** @type {number} */ i) =>
      i === 0 || start[i] - start[i - 1] > 3 * duration[i - 1];
    let first = countBelow(start, time);
    while (first < length && !begins(first)) first++;
    first %= length;
    let last = first;
    while (last + 1 < length && !begins(last + 1)) last++;
    return [start[first], this.track.end(last)];
  }

  /** @param {string} name @param {Sampled} stretch */
  #sampled(name, { first, last }) {
    const channel = this.channels.get(name);
    return channel
      ? (channel.sums[last] - channel.sums[first]) / (channel.counts[last] - channel.counts[first])
      : NaN;
  }

  /**
   * Of many launches, a few are picked, each by its length.
   * @param {number} from
   * @param {number} to
   */
  #mix(from, to) {
    /** @type {Map<Record<string, number> | undefined, number>} */
    const shares = new Map();
    this.sums.forEach((sums, number) => {
      const stream = this.gpu.streams[number];
      const [first, last] = stream.between(from, to);
      /** @param {number} i @param {number} time */
      const add = (
        i,
        time = Math.max(Math.min(stream.end(i), to) - Math.max(stream.start[i], from), 0),
      ) => {
        const counters = this.gpu.run.data.launchShapes[stream.item(i).shape]?.counters;
        shares.set(counters, (shares.get(counters) ?? 0) + time / (to - from));
      };
      if (last - first <= PICKS) {
        for (let i = first; i < last; i++) add(i);
        return;
      }
      add(first);
      add(last - 1);
      const inner = sums[last - 1] - sums[first + 1];
      for (let pick = 1; pick <= (inner ? PICKS : 0); pick++) {
        add(countBelow(sums, sums[first + 1] + inner * ((pick * GOLDEN) % 1)) - 1, inner / PICKS);
      }
    });
    return [...shares];
  }
}

/** @implements {Lane} */
export class CounterLane {
  className = "counter";
  height = 12;

  /** @param {Samples} samples @param {string} name @param {string} title */
  constructor(samples, name, title) {
    this.samples = samples;
    this.name = name;
    this.title = title;
  }

  /** @param {Frame} frame @param {CanvasRenderingContext2D} context */
  draw(frame, context) {
    const { samples, name } = this;
    const columns = samples.at(frame);
    const colour = (/** @type {number} */ value) =>
      value >= 0 ? frame.heat[Math.round(Math.min(value, 100))] : null;
    fillRuns(frame, context, 0, this.height, (x) => colour(samples.measured(name, columns[x])));
    fillRuns(frame, context, 4, 4, (x) => colour(samples.estimated(name, columns[x])));
  }

  /** @param {Frame} frame @param {number} x */
  describe(frame, x) {
    const { samples, name, title } = this;
    const column = samples.at(frame)[x];
    const measured = samples.measured(name, column);
    const estimated = samples.estimated(name, column);
    if (measured >= 0) {
      return [
        `${title} ${formatPercent(measured)}`,
        `measured, ${column.last - column.first} sampled`,
      ];
    }
    if (!(estimated >= 0)) return [title, "not sampled here"];
    const source =
      samples.inferred(name, column) >= 0
        ? "other launches"
        : `samples of ${formatPercent(100 * column.covered)} of this time`;
    return [`${title} about ${formatPercent(estimated)}`, `inferred from ${source}`];
  }

  /** @param {Frame} frame @param {number} x */
  keyAt(frame, x) {
    return columnKey(this.samples.gpu, frame, x);
  }
}
