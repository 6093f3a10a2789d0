// What the reader can do. Each part of the page draws the choices, and changes only the state.

import { Choices, NARROWING } from "page/choices.js";
import { idleByLine } from "page/gaps.js";
import { wholeRows } from "page/membership.js";
import { narrowedRows } from "page/narrow.js";
import { keyOfPlace, launchesOf, selectionOf, survey } from "page/selection.js";
import { countBelow, overlaps } from "page/spans.js";

/** @import {Run} from "page/run.js" */
/** @import {Selection} from "page/selection.js" */
/** @import {Interval, Item, Place} from "page/types.js" */

const NOTHING_SELECTED = { selected: "", among: "" };
/** Of the view. A span that takes less is hard to see. */
const LEAST_SHARE = 0.002;

export class Page extends Choices {
  /** Set by the timeline: brings the selection's lane onto the screen. */
  reveal = () => {};
  /** Set by the code view: brings it onto the screen. */
  showCode = () => {};

  /** A table's rows, as narrowed. @param {string} table */
  rows(table) {
    return this.cached(`rows of ${table}`, NARROWING, () => narrowedRows(this, table));
  }

  /** Lets go of the selection too. @param {Interval} times @param {number} margin */
  showAfresh(times, margin) {
    this.show(times, { margin, more: NOTHING_SELECTED });
  }

  /** The selection, if it is in view. @override */
  get focus() {
    const [from, to] = this.view;
    const { selection } = this;
    const isNear = selection && from <= selection.start && selection.end <= to;
    return (isNear ? selection.start + selection.end : from + to) / 2;
  }

  /** Or else to the stretch. */
  zoomToSelection() {
    const { selection, marked } = this;
    if (selection) this.goTo(selection.key, {}, 0.1);
    else if (marked) this.show(marked, { margin: 0.05 });
  }

  /** Makes the selection's time the stretch, or else the view's. */
  markSelection() {
    const { selection } = this;
    this.setStretch(
      selection && selection.end > selection.start ? [selection.start, selection.end] : this.view,
    );
  }

  deselect() {
    this.state.set(NOTHING_SELECTED);
  }

  /** Lets go of one thing at a time. */
  undoNarrowest() {
    const key = NARROWING.find((each) => this.state.get(each));
    if (this.selection) this.deselect();
    else if (key) this.state.set({ [key]: "" });
  }

  /**
   * Goes to one of the selection's like.
   * @param {"previous" | "next" | "slowest" | "nextSlowest"} which
   */
  stepTo(which) {
    const key = this.peers?.[which];
    const found = key && this.run && selectionOf(this.run, key);
    const [from, to] = this.view;
    if (!found) return;
    // The scale stays while it shows the span well, so that lengths can be compared by eye.
    const share = (found.end - found.start) / (to - from);
    if (share > 1 || share < LEAST_SHARE) this.goTo(key);
    else this.select(key);
    this.reveal();
  }

  /** @param {Interval | null} times */
  setStretch(times, { replace = false } = {}) {
    const stretch = times ? String([Math.min(...times), Math.max(...times)].map(Math.round)) : "";
    this.state.set({ stretch, ...(times && NOTHING_SELECTED) }, { replace });
  }

  /**
   * Selects a span, and moves the view only if it must.
   * @param {string} key
   * @param {Record<string, string>} more Other changes to the state.
   */
  select(key, more = {}) {
    const found = this.run && selectionOf(this.run, key);
    if (!found) return;
    const [from, to] = this.view;
    const middle = (found.start + found.end) / 2;
    const reach = (to - from) / 2;
    /** @type {Record<string, string>} */
    const view = overlaps([from, to], found.start, found.end)
      ? {}
      : { view: String(this.fitted([middle - reach, middle + reach])) };
    this.state.set({ selected: key, ...view, ...this.#codeOf(found), ...more });
  }

  /**
   * Selects a span, zooms to it, and brings it onto the screen.
   * @param {string} key @param {Record<string, string>} more
   */
  goTo(key, more = {}, margin = 1.5) {
    const found = this.run && selectionOf(this.run, key);
    if (!found) return;
    const { start, end } = found;
    const [from, to] = this.view;
    /** A moment has no length to zoom to. @type {Interval} */
    const times =
      end > start || found.track ? [start, end] : [start - (to - from) / 8, end + (to - from) / 8];
    this.select(key, { view: String(this.fitted(times, margin)), ...more });
    this.reveal();
  }

  /** @param {Place} place @param {Record<string, string>} more */
  jump(place, more = {}, margin = 1.5) {
    if (this.run) this.goTo(keyOfPlace(this.run, place), { among: "", ...more }, margin);
  }

  /**
   * Of those that the tables hold.
   * @param {(item: Item) => boolean} test
   * @param {Record<string, string>} more
   */
  selectSlowest(test, more = {}) {
    const { run, passing } = this;
    const key = run
      ? survey(
          launchesOf(run, (item) => passing[item.number] && test(item)),
          this.stretch,
          null,
        ).slowest
      : "";
    this.goTo(key, { among: "", ...more });
    return Boolean(key);
  }

  /**
   * Goes to a row's slowest launch, or to its place.
   * @param {string} table
   * @param {number} number
   */
  selectRow(table, number, row = wholeRows(this.report, table)[number]) {
    const test = this.membership?.test(table, number);
    if (test && this.selectSlowest(test, { among: `${table}:${number}` })) return;
    // A line that launches nothing is in the table for the gaps that it causes.
    const place = row.place ?? (table === "lines" && idleByLine(this).get(number)?.longest.place);
    const code = this.report.code.findIndex((each) => each.fullName === row.fullName);
    if (place && this.run) this.jump(place);
    else if (table === "kernels" && code >= 0) {
      this.state.set(this.#codeChange(code));
      this.showCode();
    } else if (test) this.state.set({ only: `${table}:${number}` });
  }

  /** Narrows the tables to a finding, and goes to where it shows. @param {number} number */
  openFinding(number, tab = "") {
    const { place, kernels, lines, code } = this.report.findings[number];
    const subject = kernels.length ? "kernels" : lines.length ? "lines" : "";
    const changes = {
      stretch: "",
      filter: "",
      only: subject && `findings:${number}`,
      tab: tab || subject || this.state.get("tab"),
      sort: "",
      ...(code && { code: String(code[0]), at: `finding:${code[1]}` }),
    };
    if (!place || !this.run || tab) this.state.set(changes);
    else if (subject) this.jump(place, { ...changes, among: changes.only });
    else this.jump(place, { ...changes, ...tablesFor(this.run, place) });
  }

  /**
   * Goes to the step so many after the selected one, or after that in the middle of the view.
   * A stretch that is one step moves along.
   * @param {number} by
   */
  goToStep(by) {
    const { run, selection, marked } = this;
    const [from, to] = this.view;
    if (!run?.data.steps || !run.steps.length) return;
    const { steps } = run;
    const { warmUp } = run.data.steps;
    const isNear = selection && overlaps([from, to], selection.start, selection.end);
    const here =
      countBelow(steps.start, (isNear ? selection.start + selection.end : from + to) / 2) - 1;
    const isFar = !isNear && to - from > 3 * steps.duration[Math.max(here, 0)];
    // From afar, the first step to look at is the first steady one in view.
    const wanted = isFar
      ? Math.max(run.data.detail ? 0 : countBelow(steps.start, from), warmUp)
      : here + by;
    const step = Math.min(Math.max(wanted, 0), steps.length - 1);
    /** @type {Record<string, string>} */
    const along =
      marked && steps.find(...marked) >= 0
        ? { stretch: String([steps.start[step], steps.end(step)]) }
        : {};
    this.goTo(`step:0:${step}`, along, 0.02);
  }

  /** @param {Selection} selection */
  #codeOf({ item }) {
    return this.#codeChange(this.report.timeline?.launchShapes[item?.shape ?? -1]?.code ?? -1);
  }

  /** @param {number} kernel @returns {Record<string, string>} */
  #codeChange(kernel) {
    return kernel < 0 || kernel === Number(this.state.get("code"))
      ? {}
      : { code: String(kernel), at: "" };
  }
}

/**
 * For a finding that names no kernel and no line: its gap among the others, or what ran in its time.
 * @param {Run} run
 * @param {Place} place
 * @returns {Record<string, string>}
 */
function tablesFor(run, place) {
  const found = selectionOf(run, keyOfPlace(run, place));
  if (found?.kind === "gap") return { tab: "gaps" };
  const isEmpty = found?.item?.kernel === -1 || place.end_ns <= place.start_ns;
  return isEmpty ? {} : { stretch: `${place.start_ns},${place.end_ns}` };
}
