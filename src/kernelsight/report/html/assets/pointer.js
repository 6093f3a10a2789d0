// The mouse on a pane's lanes, and their tooltip.

import { byId, element } from "page/dom.js";

/** @import {LanePane} from "page/pane.js" */
/** @import {Row} from "page/rows.js" */
/** @import {Interval} from "page/types.js" */
/**
 * @typedef {object} Actions
 * @property {(key: string) => void} pick The key is empty for a click on nothing.
 * @property {(times: Interval) => void} mark For a stretch that was dragged out, in either direction.
 * @property {(row: Row, x: number) => void} [press]
 */

/** A press that moves less than this is a click. */
const CLICK_PIXELS = 4;
const LINE_PIXELS = 30;

export class LanePointer {
  #tooltip = byId("tooltip");
  /**
   * Where the mouse rests, if that is over the lanes.
   * @type {{clientX: number, clientY: number} | null}
   */
  #pointer = null;
  /** @type {{row: Row, firstX: number, x: number, time: number, selects: boolean, hasMoved: boolean} | null} */
  #drag = null;
  #actions;

  /** @param {LanePane} timeline @param {Actions} actions */
  constructor(timeline, actions) {
    const { pane } = timeline;
    this.timeline = timeline;
    this.#actions = actions;
    pane.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    pane.onpointerdown = (event) => this.#press(event);
    pane.onpointermove = (event) => this.#move(event);
    pane.onpointerup = () => this.#release();
    pane.onpointercancel = () => this.#endDrag();
    pane.onpointerleave = () => this.leave();
    pane.addEventListener("focusout", () => this.#hover());
    addEventListener("scroll", () => this.leave(), { capture: true });
    // What lies under a resting mouse changes with the view.
    timeline.onDrawn = () => this.#hover();
  }

  /** @param {EventTarget | null} target */
  rowOf(target) {
    return this.timeline.rows.find((row) => target instanceof Node && row.element.contains(target));
  }

  /** @param {{clientX: number}} event */
  #column(event) {
    return Math.floor(event.clientX - this.timeline.left);
  }

  /**
   * The wheel alone scrolls, as it does anywhere. A pinch arrives with Ctrl.
   * @param {WheelEvent} event
   */
  #wheel(event) {
    const { frame } = this.timeline;
    const scale = event.deltaMode ? LINE_PIXELS : 1;
    const sideways =
      Math.abs(event.deltaX) > Math.abs(event.deltaY)
        ? event.deltaX
        : event.shiftKey
          ? event.deltaY
          : 0;
    if (event.ctrlKey || event.metaKey) {
      // A pinch comes in far smaller steps than a wheel.
      const pixels = event.deltaY * scale;
      const rate = Math.abs(pixels) < 25 ? 0.012 : 0.003;
      this.timeline.view.zoom(Math.exp(pixels * rate), frame.time(Math.max(this.#column(event), 0)));
    } else if (sideways) this.timeline.view.pan(sideways * scale * frame.columnNs);
    else return;
    event.preventDefault();
  }

  /** @param {PointerEvent} event */
  #press(event) {
    const { timeline } = this;
    const row = this.rowOf(event.target);
    const x = this.#column(event);
    if (!row || event.button) return;
    // Pressing a heading may fold it into a lane.
    const wasLane = Boolean(row.shownLane);
    this.#actions.press?.(row, x);
    if (x >= 0 && wasLane) {
      this.#drag = {
        row,
        firstX: x,
        x,
        time: timeline.frame.time(x),
        selects: event.shiftKey || row === timeline.axis,
        hasMoved: false,
      };
      timeline.pane.setPointerCapture(event.pointerId);
    }
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const drag = this.#drag;
    const { timeline } = this;
    const { frame } = timeline;
    const x = this.#column(event);
    this.#pointer = { clientX: event.clientX, clientY: event.clientY };
    if (drag && (drag.hasMoved || Math.abs(x - drag.firstX) >= CLICK_PIXELS)) {
      if (drag.selects) {
        timeline.draft = [drag.time, frame.time(Math.min(Math.max(x, 0), frame.columns))];
        timeline.redraw();
      } else this.timeline.view.pan((drag.x - x) * frame.columnNs);
      Object.assign(drag, { x, hasMoved: true });
    }
    this.#hover();
  }

  #release() {
    const drag = this.#drag;
    const { draft } = this.timeline;
    if (draft) this.#actions.mark(draft);
    else if (drag && !drag.hasMoved) this.pick(drag.row, drag.x);
    this.#endDrag();
  }

  #endDrag() {
    this.#drag = null;
    this.timeline.draft = null;
    this.timeline.redraw();
  }

  leave() {
    this.#pointer = null;
    this.#tooltip.hidden = true;
  }

  /** @param {Row} row @param {number} x */
  pick(row, x) {
    this.#actions.pick(row.shownLane?.keyAt(this.timeline.frame, x) ?? "");
  }

  #hover() {
    const pointer = this.#drag?.hasMoved ? null : this.#pointer;
    byId("cursor").hidden = true;
    this.tell(
      pointer
        ? this.rowOf(document.elementFromPoint(pointer.clientX, pointer.clientY))
        : undefined,
      pointer,
    );
  }

  /** @param {Row | undefined} row @param {{clientX: number, clientY: number} | null} at */
  tell(row, at) {
    const tooltip = this.#tooltip;
    const { frame } = this.timeline;
    const x = at ? this.#column(at) : -1;
    const lines = x >= 0 && x < frame.columns && row?.shownLane?.describe(frame, x);
    tooltip.hidden = !lines;
    if (!lines || !at) return;
    tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
    tooltip.style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    tooltip.style.left = `${Math.max(Math.min(at.clientX + 14, innerWidth - width - 20), 0)}px`;
    tooltip.style.top = `${at.clientY + height + 24 > innerHeight ? at.clientY - height - 12 : at.clientY + 16}px`;
  }
}
