// The report, and what follows from what the reader has chosen in it.

import { Membership, wholeRows } from "page/membership.js";
import { Run } from "page/run.js";
import { launchesOf, likeOf, selectionOf, survey } from "page/selection.js";
import { overlaps } from "page/spans.js";
import { View, interval } from "page/view.js";

/** @import {Selection} from "page/selection.js" */
/** @import {Item, Report} from "page/types.js" */

export const NARROWING = ["stretch", "only", "filter"];

export class Choices extends View {
  /** @type {Map<string, {from: string, value: any}>} */
  #cache = new Map();

  /** @param {Report} report */
  constructor(report) {
    const { first = 0, last = 0, earliest = first, steps = null } = report.timeline ?? {};
    const steady = steps?.start[steps.warmUp] ?? first;
    // The host is at work before the GPU's first launch.
    super(
      [Math.min(first, earliest), last],
      [steady - first > (last - first) / 2 ? steady : first, last],
    );
    this.report = report;
    for (const rows of Object.values(report).filter(Array.isArray)) {
      rows.forEach((row, number) => Object.assign(row, { number }));
    }
    this.run = report.timeline && new Run(report, report.timeline);
    this.items = this.run?.items ?? [];
    this.membership = this.run && new Membership(report, this.run);
  }

  /** The stretch that is marked on the timeline. */
  get marked() {
    return this.run && interval(this.state.get("stretch"));
  }

  /** The same, if the page holds all its launches and so can narrow the tables to it. */
  get stretch() {
    return this.marked && this.run?.holdsAll(this.marked) ? this.marked : null;
  }

  get words() {
    return this.state.get("filter").toLowerCase().split(/\s+/).filter(Boolean);
  }

  /** The row or the finding that the tables are narrowed to. */
  get only() {
    return this.cached("only", ["only"], () => this.#subject(this.state.get("only")));
  }

  get finding() {
    return this.only?.table === "findings" ? this.report.findings[this.only.row] : null;
  }

  get narrowed() {
    return Boolean(this.stretch || this.only || this.words.length);
  }

  /** @returns {Selection | null} */
  get selection() {
    return this.cached(
      "selection",
      ["selected"],
      () => this.run && selectionOf(this.run, this.state.get("selected")),
    );
  }

  /**
   * The row among whose launches a selected one steps. Without one it steps among those of its
   * name.
   */
  get among() {
    const subject = this.cached("among", ["among"], () => this.#subject(this.state.get("among")));
    const item = this.selection?.item;
    return item && subject?.test(item) ? subject : null;
  }

  /**
   * Where the selection stands among its like. What narrows the tables narrows them too, unless it
   * is outside.
   */
  get peers() {
    return this.cached("peers", ["selected", "among", ...NARROWING], () => {
      const { run, selection, stretch, passing } = this;
      if (!run || !selection?.track) return null;
      const { item, kind, start, end } = selection;
      const within = stretch && kind !== "step" && overlaps(stretch, start, end) ? stretch : null;
      if (!item) {
        return {
          ...survey(likeOf(run, selection), within, selection),
          isNarrowed: Boolean(within),
        };
      }
      const isLike =
        this.among?.test ?? ((other) => other.kernel === item.kernel && other.title === item.title);
      const sources = launchesOf(
        run,
        (other) => isLike(other) && (passing[other.number] || !passing[item.number]),
      );
      return {
        ...survey(sources, within, selection),
        isNarrowed: Boolean(within) || (passing[item.number] && passing.includes(false)),
      };
    });
  }

  /** For each item, whether it passes the filter and the chosen row or finding. */
  get passing() {
    return this.cached("passing", ["filter", "only"], () => {
      const { only, words, membership } = this;
      const texts = words.length
        ? this.cached("texts", [], () => this.items.map((item) => membership?.textOf(item) ?? ""))
        : [];
      return this.items.map(
        (item, i) => (only?.test(item) ?? true) && words.every((word) => texts[i].includes(word)),
      );
    });
  }

  /** @param {string} text */
  matchesText(text) {
    return this.words.every((word) => text.toLowerCase().includes(word));
  }

  /** The launches in the stretch, whether they pass or not. */
  allTotals() {
    return this.run?.totals(this.stretch) ?? [];
  }

  totals() {
    return this.cached("totals", NARROWING, () => {
      const { passing } = this;
      return this.allTotals().filter(({ item }) => passing[item.number]);
    });
  }

  /** What the tables' shares are of. */
  get kernelTime() {
    return this.cached("kernelTime", ["stretch"], () =>
      this.stretch
        ? this.allTotals().reduce((sum, { item, time }) => sum + (item.kernel < 0 ? 0 : time), 0)
        : this.report.kernelTime,
    );
  }

  /** @param {(item: Item, start: number, duration: number, time: number) => void} visit */
  forEachLaunch(visit) {
    const { passing } = this;
    this.run?.forEachLaunch(this.stretch ?? [-Infinity, Infinity], (stream, i, time) => {
      if (passing[stream.ids[i]]) visit(stream.item(i), stream.start[i], stream.duration[i], time);
    });
  }

  /** @param {(device: number, start: number, end: number, next: Item) => void} visit */
  forEachGap(visit) {
    const [from, to] = this.stretch ?? [-Infinity, Infinity];
    for (const gpu of this.run?.gpus ?? []) {
      const { gaps } = gpu;
      const [first, last] = gaps.between(from + 1, to);
      for (let i = first; i < last; i++) {
        const next = gaps.ids[i] ? null : gpu.startingAt(gaps.end(i));
        if (next) {
          visit(
            gpu.data.number,
            Math.max(gaps.start[i], from),
            Math.min(gaps.end(i), to),
            next[0].item(next[1]),
          );
        }
      }
    }
  }

  /** @param {string} key `TABLE:ROW`. */
  #subject(key) {
    const [table, number] = key.split(":");
    const row = Number(number);
    const test =
      this.membership?.test(table, row) ??
      (table === "findings" && this.report.findings[row] ? () => true : null);
    if (!test) return null;
    const { name, id, operation, text } = wholeRows(this.report, table)[row];
    return {
      key,
      table,
      row,
      test,
      title: String(table === "shapes" ? `${name} ${text}` : (name ?? id ?? operation)),
    };
  }

  /**
   * @protected
   * @template Value
   * @param {string} name
   * @param {string[]} keys The parts of the state that it follows from.
   * @param {() => Value} make
   * @returns {Value}
   */
  cached(name, keys, make) {
    const from = keys.map((key) => this.state.get(key)).join("\n");
    const entry = this.#cache.get(name);
    if (entry?.from === from) return entry.value;
    const value = make();
    this.#cache.set(name, { from, value });
    return value;
  }
}
