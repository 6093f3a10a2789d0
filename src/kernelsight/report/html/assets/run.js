// The launches of a run and the gaps between them.

import { Track, countBelow, overlaps, sort, timeBeforeInBins } from "page/spans.js";

/** @import {DeviceData, Interval, Item, Report, StreamData, ThreadData, TimelineData} from "page/types.js" */
/**
 * @typedef {object} Total An item's launches in a stretch.
 * @property {Item} item
 * @property {number} launches Those that overlap it.
 * @property {number} whole The same, each counted by the part of it that is inside.
 * @property {number} time Inside it, and not overlapping the kernel before on the stream.
 * @property {number} longest
 */

export class Stream extends Track {
  /** @type {Float64Array | undefined} */
  #own;

  /** @param {StreamData} data @param {number} number @param {Item[]} items */
  constructor(data, number, items) {
    super(data, data.item);
    this.data = data;
    this.number = number;
    this.items = items;
    this.longestLag = 0;
    for (let i = 0; i < this.length; i++) this.longestLag = Math.max(this.longestLag, data.lag[i]);
  }

  /** @param {number} i */
  item(i) {
    return this.items[this.ids[i]];
  }

  /** When its call began. @param {number} i */
  called(i) {
    return this.start[i] - this.data.lag[i];
  }

  /**
   * The time of each launch after the kernels before it have ended. They may overlap, by dependent
   * launch.
   */
  get own() {
    if (this.#own) return this.#own;
    const own = this.duration.slice();
    for (let i = 0, reach = -Infinity; this.data.ordered && i < own.length; i++) {
      if (this.item(i).kernel < 0) continue;
      own[i] = Math.max(this.end(i) - Math.max(this.start[i], reach), 0);
      reach = Math.max(reach, this.end(i));
    }
    this.#own = own;
    return own;
  }
}

export class Gpu {
  /** @type {Track | undefined} */
  #gaps;

  /** @param {DeviceData} data @param {Stream[]} streams @param {Run} run */
  constructor(data, streams, run) {
    this.data = data;
    this.streams = streams;
    this.run = run;
    this.lost = new Track(data.lost);
  }

  /**
   * When nothing ran. An id of 1 marks a gap that is not known to be idle: records were lost, or
   * recording was off.
   */
  get gaps() {
    this.#gaps ??= this.#findGaps();
    return this.#gaps;
  }

  /** The work that starts at a time. @param {number} time @returns {[Stream, number] | null} */
  startingAt(time) {
    for (const stream of this.streams) {
      const i = countBelow(stream.start, time);
      if (stream.start[i] === time) return [stream, i];
    }
    return null;
  }

  /**
   * A GPU is neither busy nor idle before its first work and after its last.
   * @param {Interval} stretch
   */
  usage(stretch) {
    const { first, last, overview } = this.data;
    const [from, to] = stretch.map((time) => Math.min(Math.max(time, first), last));
    if (overview && !this.run.holdsAll(stretch)) {
      const before = timeBeforeInBins(overview.busy, overview.binNs, this.run.data.first);
      const busy = before(to) - before(from);
      return { busy, idle: Math.max(to - from - busy, 0), unknown: 0, isRough: true };
    }
    const { gaps } = this;
    const [firstGap, lastGap] = gaps.between(from, to);
    const times = [0, 0];
    for (let i = firstGap; i < lastGap; i++) {
      times[gaps.ids[i]] += Math.min(gaps.end(i), to) - Math.max(gaps.start[i], from);
    }
    return {
      busy: to - from - times[0] - times[1],
      idle: times[0],
      unknown: times[1],
      isRough: false,
    };
  }

  #findGaps() {
    const count = this.streams.reduce((sum, stream) => sum + stream.length, 0);
    const [starts, ends, start, duration, ids] = Array.from(
      { length: 5 },
      () => new Float64Array(count + 1),
    );
    let at = 0;
    for (const stream of this.streams) {
      starts.set(stream.start, at);
      ends.set(stream.reach, at + 1);
      at += stream.length;
    }
    // Where only some launches are kept, the GPU's first and last need not be among them.
    starts[count] = this.data.last;
    ends[0] = this.data.first;
    [starts, ends].forEach(sort);
    const { windowStarts, detail } = this.run.data;
    const stretches = detail ?? [[-Infinity, Infinity]];
    let found = 0;
    for (let i = 0; i <= count; i++) {
      const from = ends[i];
      const to = starts[i];
      if (to <= from || (detail && !stretches.some((each) => overlaps(each, from, to)))) continue;
      const hasLost = countBelow(this.lost.reach, from + 1) < countBelow(this.lost.start, to);
      if (hasLost || countBelow(windowStarts, from) < countBelow(windowStarts, to + 1)) {
        ids[found] = 1;
      }
      start[found] = from;
      duration[found++] = to - from;
    }
    return new Track(
      { start: start.subarray(0, found), duration: duration.subarray(0, found) },
      ids.subarray(0, found),
    );
  }
}

export class Run {
  /** @type {Map<ThreadData, Track>} */
  #threads = new Map();
  /**
   * The details and the tables ask for the same stretch.
   * @type {{stretch: string, totals: Total[]}}
   */
  #summed = { stretch: "", totals: [] };

  /** @param {Report} report @param {TimelineData} data */
  constructor(report, data) {
    this.data = data;
    const columns = Object.entries(data.items);
    /** @type {Item[]} */
    this.items = Array.from(data.items.group, (group, number) => {
      const item = /** @type {any} */ ({ ...data.groups[group], number });
      for (const [name, column] of columns) item[name] = column[number];
      item.title ??= report.kernels[item.kernel].name;
      return item;
    });
    /** @type {Stream[]} */
    this.streams = [];
    this.gpus = data.devices.map((device) => {
      const streams = device.streams.map(
        (stream, i) => new Stream(stream, this.streams.length + i, this.items),
      );
      this.streams = this.streams.concat(streams);
      return new Gpu(device, streams, this);
    });
    this.steps = data.steps ? new Track(data.steps) : Track.of([]);
    this.path = Track.of(data.path);
  }

  /** @param {number} device */
  gpu(device) {
    return this.gpus.find((gpu) => gpu.data.number === device);
  }

  /** @param {number} number */
  thread(number) {
    return this.data.threads.find((thread) => thread.number === number);
  }

  /** All of a thread's events, with their texts as ids. @param {ThreadData} thread */
  events(thread) {
    const track = this.#threads.get(thread) ?? new Track(thread, thread.text);
    this.#threads.set(thread, track);
    return track;
  }

  /**
   * The names of a thread's events that cover most of a time, outermost first.
   * @param {ThreadData} thread @param {number} from @param {number} to
   */
  eventsOver(thread, from, to) {
    const events = this.events(thread);
    const [first, last] = events.between(from, to);
    const names = [];
    for (let i = first; i < last; i++) {
      if (Math.min(events.end(i), to) - Math.max(events.start[i], from) > (to - from) / 2) {
        names.push(this.data.texts[events.ids[i]]);
      }
    }
    return names;
  }

  /** Steps count from 0, as `--steps` does. @param {number} step */
  stepTitle(step) {
    const isObserved =
      this.periodOf(this.steps.start[step] + this.steps.duration[step] / 2) === "observed step";
    return `step ${step}${step < (this.data.steps?.warmUp ?? 0) ? ", warm-up" : isObserved ? ", observed" : ""}`;
  }

  /** @param {number} time */
  periodOf(time) {
    if (time < this.data.steadyFrom) return "start-up";
    return this.data.observed.some(([from, to]) => from <= time && time < to)
      ? "observed step"
      : "steady state";
  }

  /** Whether every launch of a stretch is in the page. @param {Interval} stretch */
  holdsAll([from, to]) {
    return this.data.detail?.some(([start, end]) => start <= from && to <= end) ?? true;
  }

  /**
   * @param {Interval} stretch
   * @param {(stream: Stream, i: number, time: number) => void} visit `time` is the launch's own, inside the stretch.
   */
  forEachLaunch(stretch, visit) {
    const [from, to] = stretch;
    for (const stream of this.streams) {
      const [first, last] = stream.between(from, to);
      const { own, start, duration } = stream;
      for (let i = first; i < last; i++) {
        const end = start[i] + duration[i];
        if (end <= from && start[i] < from) continue;
        visit(stream, i, Math.max(Math.min(end, to) - Math.max(end - own[i], from), 0));
      }
    }
  }

  /** @param {Interval | null} stretch @returns {Total[]} */
  totals(stretch) {
    if (!stretch) {
      return this.items.map((item) => ({
        item,
        launches: item.launches,
        whole: item.launches,
        time: item.time,
        longest: item.longest,
      }));
    }
    if (this.#summed.stretch !== String(stretch)) {
      this.#summed = { stretch: String(stretch), totals: this.#sum(stretch) };
    }
    return this.#summed.totals;
  }

  /** @param {Interval} stretch @returns {Total[]} */
  #sum(stretch) {
    const [launches, whole, times, longest] = Array.from(
      { length: 4 },
      () => new Float64Array(this.items.length),
    );
    this.forEachLaunch(stretch, (stream, i, time) => {
      const item = stream.ids[i];
      const own = stream.own[i];
      launches[item]++;
      whole[item] += own ? time / own : 1;
      times[item] += time;
      longest[item] = Math.max(longest[item], stream.duration[i]);
    });
    return this.items
      .filter(({ number }) => launches[number])
      .map((item) => {
        const at = item.number;
        return {
          item,
          launches: launches[at],
          whole: whole[at],
          time: times[at],
          longest: longest[at],
        };
      });
  }

  /** Such as `backward of modeling_llama.py:71, from train.py:40`. @param {Item} item */
  lineOf(item) {
    const stack = this.data.stacks[item.stack];
    if (!stack || stack.model < 0) return "";
    const from =
      stack.user >= 0 && stack.user !== stack.model
        ? `, from ${this.data.frames[stack.user].place}`
        : "";
    return `${stack.backward ? "backward of " : ""}${this.data.frames[stack.model].place}${from}`;
  }

  /** @param {Item} item */
  rangesOf(item) {
    return this.data.scopes[item.scope].map((name) => this.data.rangeNames[name]);
  }
}
