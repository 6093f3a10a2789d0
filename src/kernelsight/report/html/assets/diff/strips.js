// The kernels of both runs, one above the other on one time scale, in the report's own lanes.

/** @import {DiffData, Strip} from "page/diff/types.js" */
/** @import {Frame} from "page/lanes.js" */
/** @import {Shares} from "page/phases.js" */
/** @import {View} from "page/view.js" */
/** @typedef {(title: string, phase: string) => boolean} Filter */
import { UNKNOWN } from "page/colours.js";
import { byId, element } from "page/dom.js";
import { counted, formatDuration } from "page/format.js";
import { listenForKeys, wireButtons } from "page/keys.js";
import { SpanLane } from "page/lanes.js";
import { LanePane } from "page/pane.js";
import { PhaseLane } from "page/phases.js";
import { LanePointer } from "page/pointer.js";
import { Row } from "page/rows.js";
import { Track } from "page/spans.js";
import { legend } from "page/views/parts.js";

const SIDES = ["Before", "After"];
const MAX_LANES = 3;
const PHASES_HEIGHT = 24;

/** @param {DiffData} data @param {View} view @param {Filter} passes */
export function showStrips({ strips, colours }, view, passes) {
  const { state } = view;
  const pane = new LanePane(view);
  strips.forEach((strip, side) => {
    byId("rows").append(element("p", { className: "side" }, `${SIDES[side]}: ${caption(strip)}`));
    if (!strip) return;
    const phases = new PhaseLane({ colours }, new StripShares(strip), "Phases", PHASES_HEIGHT);
    const streams = streamsOf(strip).map(({ title, rows }) => streamLane(strip, title, rows, colours, passes));
    const rows = [phases, ...streams].map((lane) => new Row(lane, null));
    pane.rows.push(...rows);
    byId("rows").append(...rows.map((row) => row.element));
  });
  const pointer = new LanePointer(pane, {
    pick: (key) => state.set({ kernel: key, phase: "" }),
    mark: (times) => view.show([Math.min(...times), Math.max(...times)]),
  });
  const showAll = () => state.set({ view: "", kernel: "", phase: "" });
  listenForKeys({ ...view.commands.keys, 0: showAll, Escape: showAll });
  wireButtons({ ...view.commands.buttons, "show-all": showAll });
  const used = new Set(strips.flatMap((strip) => strip?.items.map(({ colour }) => colour) ?? []));
  byId("strips-legend").append(legend(colours.filter((_, colour) => used.has(colour))));
  pane.draw();
  return { pane, pointer };
}

/** @param {Strip | null} strip */
function caption(strip) {
  if (!strip) return "it has no timeline";
  const step = strip.step === null ? "" : `step ${strip.step}, `;
  const merged = strip.binNs ? `, in bins of ${formatDuration(strip.binNs)}` : "";
  return `${step}${formatDuration(strip.length)} on GPU ${strip.gpu}${merged}`;
}

/** The busiest streams have a lane each, and the last lane takes the rest. @param {Strip} strip */
function streamsOf(strip) {
  const streams = strip.streams.map((title) => ({ title, time: 0, rows: /** @type {number[]} */ ([]) }));
  strip.stream.forEach((stream, row) => {
    streams[stream].time += strip.time[row];
    streams[stream].rows.push(row);
  });
  streams.sort((a, b) => b.time - a.time);
  if (streams.length <= MAX_LANES) return streams;
  const rest = streams.splice(MAX_LANES - 1);
  const rows = rest.flatMap((stream) => stream.rows).toSorted((a, b) => a - b);
  return [...streams, { title: `${rest.length} other streams`, rows }];
}

/**
 * Launches that the filter leaves out are grey. A click picks a kernel by its name.
 * @param {Strip} strip @param {string} title @param {number[]} rows
 * @param {DiffData["colours"]} colours @param {Filter} passes
 */
function streamLane(strip, title, rows, colours, passes) {
  const [start, duration] = [strip.start, strip.duration].map((column) => Float64Array.from(rows, (row) => column[row]));
  const item = (/** @type {number} */ i) => strip.items[strip.item[rows[i]]];
  return new SpanLane(title, new Track({ start, duration }), {
    colour(i) {
      const [phase, colour] = colours[item(i).colour];
      return passes(item(i).title, phase) ? colour : UNKNOWN;
    },
    caption: (i) => item(i).title,
    key: (i) => item(i).title,
    lines(i) {
      const launches = strip.launches[rows[i]], time = formatDuration(strip.time[rows[i]]);
      return [colours[item(i).colour][0], launches > 1 && `${time} of it in ${counted(launches, "launch", "launches")}`];
    },
  });
}

/** A row may stand for many launches, whose time is then spread over it. @implements {Shares} */
class StripShares {
  /** @param {Strip} strip */
  constructor(strip) {
    this.strip = strip;
    this.track = new Track(strip);
  }

  /** @param {Frame} frame */
  at(frame) {
    const { start, duration, time, item, items } = this.strip;
    const [first, last] = this.track.between(frame.time(0), frame.time(frame.columns));
    /** @type {Map<number, Float64Array>} */
    const shares = new Map(), totals = new Float64Array(frame.columns);
    for (let row = first; row < last; row++) {
      const left = frame.x(start[row]), right = frame.x(start[row] + duration[row]);
      const { colour } = items[item[row]], own = shares.get(colour) ?? new Float64Array(frame.columns);
      shares.set(colour, own);
      for (let x = Math.max(Math.floor(left), 0); x < right && x < frame.columns; x++) {
        const share = (Math.min(right, x + 1) - Math.max(left, x)) * time[row] / (duration[row] || 1);
        own[x] += share;
        totals[x] += share;
      }
    }
    return { shares: [...shares].toSorted(([a], [b]) => a - b), totals };
  }

  unrecorded() {
    return 0;
  }

  /** @param {Frame} frame @param {number} x */
  keyAt(frame, x) {
    const row = this.track.dominant(frame.time(x), frame.time(x + 1));
    return row < 0 ? "" : this.strip.items[this.strip.item[row]].title;
  }
}
