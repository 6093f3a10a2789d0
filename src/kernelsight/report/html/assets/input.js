// What the mouse and the keys do on the timeline's lanes.

import { byId } from "page/dom.js";
import { SpanLane } from "page/lanes.js";
import { LanePointer } from "page/pointer.js";
import { countBelow, overlaps } from "page/spans.js";

/** @import {Row} from "page/rows.js" */
/** @import {Timeline} from "page/timeline.js" */

const CURSOR_STEPS = 100;

export class LaneInput {
  /** The keys' place in a lane that has no spans, as a share of the view. */
  #cursor = 0.5;
  #pointer;

  /** @param {Timeline} timeline */
  constructor(timeline) {
    const { pane, page } = timeline;
    this.timeline = timeline;
    this.page = page;
    this.#pointer = new LanePointer(timeline, {
      pick: (key) => (key ? page.select(key, { among: "" }) : page.deselect()),
      mark: (times) => page.setStretch(times),
      press: (row, x) => {
        this.#focus(row, false);
        if (row.section && (x < 0 || !row.shownLane)) timeline.toggle(row);
      },
    });
    pane.ondblclick = (event) => event.clientX >= timeline.left && page.zoomToSelection();
    pane.onkeydown = (event) => this.#key(event);
  }

  /** @param {Row} row */
  #focus(row, scrolls = true) {
    for (const other of this.timeline.rows) other.element.tabIndex = other === row ? 0 : -1;
    if (scrolls) this.timeline.scrollTo(row);
    row.element.focus({ preventScroll: !scrolls || this.timeline.pinned.includes(row) });
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const { rows } = this.timeline;
    const row = this.#pointer.rowOf(event.target);
    if (!row || event.altKey || event.ctrlKey || event.metaKey) return;
    const at = rows.indexOf(row);
    const direction = event.key === "ArrowLeft" ? -1 : 1;
    /** @type {Record<string, number | undefined>} */
    const moves = {
      ArrowUp: Math.max(at - 1, 0),
      ArrowDown: Math.min(at + 1, rows.length - 1),
      Home: 0,
      End: rows.length - 1,
    };
    const move = moves[event.key];
    this.#pointer.leave();
    if (move !== undefined) this.#focus(rows[move]);
    else if (event.key === "ArrowLeft" || event.key === "ArrowRight") {
      this.#step(row, direction, event.shiftKey);
    } else if (event.key !== "Enter" && event.key !== " ") return;
    else if (row.section) this.timeline.toggle(row);
    else if (!(row.lane instanceof SpanLane)) this.#pointer.pick(row, this.#cursorColumn);
    else if (row.lane.find(this.page.selection) < 0) this.#step(row, 0, false);
    else this.page.zoomToSelection();
    event.preventDefault();
  }

  get #cursorColumn() {
    return Math.round(this.#cursor * (this.timeline.frame.columns - 1));
  }

  /**
   * @param {Row} row
   * @param {number} direction
   * @param {boolean} extend Whether the stretch grows to hold what is reached.
   */
  #step(row, direction, extend) {
    const lane = row.shownLane;
    if (lane instanceof SpanLane) this.#stepToSpan(lane, direction, extend);
    else if (lane) this.#moveCursor(row, direction, extend);
    else if (row.isOpen === direction < 0) this.timeline.toggle(row);
  }

  /** @param {SpanLane} lane @param {number} direction @param {boolean} extend */
  #stepToSpan(lane, direction, extend) {
    const { page } = this;
    const { selection, marked, view } = page;
    const { track } = lane;
    const own = lane.find(selection);
    const isNear = selection && overlaps(view, selection.start, selection.end);
    // Coming from another lane, it is the span at the selection's time. Otherwise it is the first in view.
    const entry = isNear
      ? track.nearest((selection.start + selection.end) / 2)
      : countBelow(track.reach, view[0]);
    const i = Math.min(Math.max(own >= 0 && isNear ? own + direction : entry, 0), track.length - 1);
    const times = [
      track.start[i],
      track.end(i),
      ...(marked ?? (selection ? [selection.start, selection.end] : [])),
    ];
    page.select(lane.style.key(i), {
      among: "",
      ...(extend && { stretch: String([Math.min(...times), Math.max(...times)]) }),
    });
  }

  /** @param {Row} row @param {number} direction @param {boolean} extend */
  #moveCursor(row, direction, extend) {
    const { page, timeline } = this;
    const before = timeline.frame.time(this.#cursorColumn);
    this.#cursor = Math.min(Math.max(this.#cursor + direction / CURSOR_STEPS, 0), 1);
    const x = this.#cursorColumn;
    const times = [timeline.frame.time(x), ...(page.marked ?? [before])];
    if (extend) {
      page.setStretch([Math.min(...times), Math.max(...times)], { replace: Boolean(page.marked) });
    }
    timeline.draw();
    Object.assign(byId("cursor"), { hidden: false, style: `left: ${x}px` });
    this.#pointer.tell(row, {
      clientX: timeline.left + x + 0.5,
      clientY: row.element.getBoundingClientRect().bottom - 12,
    });
  }
}
