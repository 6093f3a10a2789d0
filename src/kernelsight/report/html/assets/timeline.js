// The timeline: its rows, and the marks over them.

import { byId, svg } from "page/dom.js";
import { SpanLane } from "page/lanes.js";
import { LanePane, placeBand } from "page/pane.js";
import { Row } from "page/rows.js";
import { pinnedLanes, timelineSections } from "page/sections.js";

/** @import {Frame} from "page/lanes.js" */
/** @import {Run} from "page/run.js" */
/** @import {Selection} from "page/selection.js" */
/** @import {Page} from "page/types.js" */

/** Rows this far outside the pane are drawn too, so that scrolling shows no blanks. */
const DRAWN_AHEAD = 60;
/** An arrow whose call is out of view comes from this far beside it, on the call's row. */
const OUTSIDE = 10;
const MIN_GUTTER = 132;
const MAX_GUTTER = 210;
const LETTER_WIDTH = 6.4;

export class Timeline extends LanePane {
  /** @param {Page} page @param {Run} run */
  constructor(page, run) {
    super(page);
    this.page = page;
    this.run = run;
    this.pinned = [this.axis, ...pinnedLanes(run).map((lane) => new Row(lane, null))];
    this.sections = timelineSections(page.report, run).map((section) => new Row(section, null));
    byId("pinned").append(...this.pinned.map((row) => row.element));
    this.#layOut();
    page.reveal = () => this.reveal(true);
    page.state.listen((changed) => {
      if (changed.has("folds") || changed.has("tall")) this.#layOut();
      if (changed.has("selected") && !changed.has("folds")) this.reveal(false);
    });
    this.reveal(false);
    this.draw();
  }

  /** @override */
  get chosen() {
    return { selection: this.page.selection, passing: this.page.passing };
  }

  /** @override @param {Frame} frame */
  paint(frame) {
    const { pane } = this;
    const top = pane.scrollTop - DRAWN_AHEAD;
    const bottom = pane.scrollTop + pane.clientHeight + DRAWN_AHEAD;
    const isNear = (/** @type {Row} */ { element }) =>
      element.offsetTop < bottom && element.offsetTop + element.offsetHeight > top;
    const shown = this.rows.filter((row) => this.pinned.includes(row) || isNear(row));
    byId("show-tall").hidden =
      pane.scrollHeight <= pane.clientHeight && !this.page.state.get("tall");
    for (const row of shown) row.draw(frame);
    this.#drawMarks(frame);
    document
      .querySelector(".ramp")
      ?.setAttribute("style", `background: linear-gradient(to right, ${frame.heat})`);
  }

  /** @param {Row} row */
  toggle(row, { replace = false } = {}) {
    if (!row.section) return;
    const toggled = this.#toggled();
    if (!toggled.delete(row.section.id)) toggled.add(row.section.id);
    this.page.state.set({ folds: [...toggled].join(",") }, { replace });
  }

  /**
   * Unfolds the selection's lane, and scrolls the lanes to it.
   * @param {boolean} movesPage Whether to scroll the page too.
   */
  reveal(movesPage) {
    const { selection } = this.page;
    const row = selection && this.rowOf(selection);
    if (row) {
      this.#unfoldTo(row);
      this.scrollTo(row);
    }
    if (!movesPage) return;
    this.pane.scrollIntoView({ block: "nearest" });
    if (row && !this.pinned.includes(row)) row.element.scrollIntoView({ block: "nearest" });
  }

  /** Shows a launch together with its call. @param {Selection} selection */
  showCall({ stream, item, index, end }) {
    const heading = this.#section(`t${item?.thread}`);
    if (!stream) return;
    this.page.show([Math.min(stream.called(index), end), end], { margin: 0.15 });
    if (heading) {
      this.#unfoldTo(heading.children[0] ?? heading);
      this.scrollTo(this.#callerRow(heading, stream.called(index)));
    }
    this.reveal(true);
  }

  /** @param {Row} row */
  scrollTo(row) {
    if (this.pinned.includes(row)) return;
    const { pane } = this;
    const covered = byId("pinned").offsetHeight;
    const { offsetTop: top, offsetHeight: height } = row.element;
    if (top >= pane.scrollTop + covered && top + height <= pane.scrollTop + pane.clientHeight) {
      return;
    }
    // With its heading, if that fits.
    const heading = (row.ancestors.at(-1) ?? row).element.offsetTop;
    pane.scrollTop = Math.max(heading - covered, top - 0.6 * pane.clientHeight);
  }

  /** The row that holds a selection, whether it shows or not. @param {Selection} selection */
  rowOf(selection) {
    const { thread, gpu } = selection;
    const heading = this.#section(thread ? `t${thread.number}` : `g${gpu?.data.number}`);
    /** @param {Row} row @returns {Row[]} */
    const within = (row) => (row.shownLane ? [row] : row.children.flatMap(within));
    const holds = (/** @type {Row} */ { lane }) =>
      lane instanceof SpanLane && lane.find(selection) >= 0;
    return (
      this.pinned.find(holds) ??
      (heading ? (within(heading).find(holds) ?? heading.children[0]) : null)
    );
  }

  #toggled() {
    return new Set(this.page.state.get("folds").split(",").filter(Boolean));
  }

  /** @param {string} id */
  #section(id) {
    const others = this.sections.find(({ section }) => section?.id === "rest")?.children ?? [];
    return [...this.sections, ...others].find(({ section }) => section?.id === id);
  }

  /** @param {Row} row */
  #unfoldTo(row) {
    for (const ancestor of row.ancestors.toReversed()) {
      if (!ancestor.isOpen) this.toggle(ancestor, { replace: true });
    }
  }

  #layOut() {
    const toggled = this.#toggled();
    const rows = this.sections.flatMap((row) => row.unfold(toggled));
    const focused = document.activeElement;
    const { scrollTop } = this.pane;
    const holder = byId("rows");
    this.rows = [...this.pinned, ...rows];
    holder.replaceChildren();
    for (const row of rows) holder.append(row.element);
    const longest = this.rows.reduce(
      (most, { lane }) => Math.max(most, lane?.title.length ?? 0),
      0,
    );
    this.pane.style.setProperty(
      "--gutter",
      `${Math.min(Math.max(Math.round(longest * LETTER_WIDTH) + 24, MIN_GUTTER), MAX_GUTTER)}px`,
    );
    const isTall = Boolean(this.page.state.get("tall"));
    this.pane.classList.toggle("tall", isTall);
    byId("show-tall").ariaPressed = String(isTall);
    this.pane.scrollTop = scrollTop;
    // The lanes are one stop for Tab.
    const current = this.rows.find(({ element }) => element === focused);
    const stop = current ?? rows.find(({ lane }) => lane instanceof SpanLane) ?? rows[0];
    for (const row of this.rows) row.element.tabIndex = row === stop ? 0 : -1;
    current?.element.focus({ preventScroll: true });
  }

  /**
   * The deepest of a thread's rows that has an event at a time.
   * @param {Row} heading
   * @param {number} time
   */
  #callerRow(heading, time) {
    const own = this.rows.filter((row) => row.ancestors.includes(heading));
    const holder = own.findLast(
      ({ shownLane: lane }) => lane instanceof SpanLane && lane.track.dominant(time, time + 1) >= 0,
    );
    return (
      holder ??
      own.at(-1) ??
      [heading, ...heading.ancestors].find((row) => this.rows.includes(row)) ??
      heading
    );
  }

  /** @param {Frame} frame */
  #drawMarks(frame) {
    const { selection } = frame;
    placeBand(byId("stretch-band"), frame, this.draft ?? this.page.marked);
    placeBand(
      byId("selection-band"),
      frame,
      selection && !selection.item && !selection.thread ? [selection.start, selection.end] : null,
    );
    byId("arrow").replaceChildren(...(selection ? this.#arrow(frame, selection) : []));
  }

  /** From the call on the host to its launch. @param {Frame} frame @param {Selection} selection */
  #arrow(frame, selection) {
    const { stream, item, index, start } = selection;
    const target = item && item.thread >= 0 && this.rowOf(selection);
    if (!stream || !target || !target.element.isConnected) return [];
    const called = stream.called(index);
    const heading = this.#section(`t${item.thread}`);
    // A thread that only launches has no lanes.
    const lastOfGpu =
      this.rows.findLast((row) => row.ancestors.at(-1) === target.ancestors.at(-1)) ?? target;
    const source = heading ? this.#callerRow(heading, called) : lastOfGpu;
    const isUp = source.element.offsetTop >= target.element.offsetTop;
    // It leaves by the row's edge, so as not to strike out a caption.
    const y1 = source.element.offsetTop + (isUp ? 1 : source.element.offsetHeight - 1);
    const y2 = target.element.offsetTop + (isUp ? target.element.offsetHeight : 0);
    const back = isUp ? 1 : -1;
    const [x1, x2] = [called, start].map((time) =>
      Math.min(Math.max(frame.x(time), -OUTSIDE), frame.columns + OUTSIDE),
    );
    const d = `M${x1} ${y1}Q${x2} ${y1} ${x2} ${y2 + 6 * back}`;
    return [
      svg("path", { class: "halo", d }),
      svg("path", { class: "shaft", d }),
      svg("circle", { cx: x1, cy: y1, r: 3 }),
      svg("polygon", {
        points: `${x2},${y2} ${x2 - 4},${y2 + 7 * back} ${x2 + 4},${y2 + 7 * back}`,
      }),
    ];
  }
}
