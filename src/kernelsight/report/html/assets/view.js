// The time that a timeline shows. It lives in the address.

import { State } from "page/state.js";

/** @import {Interval} from "page/types.js" */

const SHORTEST_VIEW_NS = 200;
const ZOOM = 0.7;
const PAN_SHARE = 1 / 8;
/** Panning and zooming with no longer pause than this are one move, for Back. */
const MOVE_MS = 1000;

export class View {
  state = new State();
  #lastMove = { view: "", at: -Infinity };
  #extent;
  #opening;

  /** @param {Interval} extent All that there is. @param {Interval} opening What shows at first. */
  constructor(extent, opening = extent) {
    this.#extent = extent;
    this.#opening = opening;
  }

  /** @returns {Interval} */
  get view() {
    const chosen = interval(this.state.get("view"));
    return chosen ? this.fitted(chosen) : this.fitted(this.#opening, 0.01);
  }

  /**
   * The nearest view that is allowed. The margin is a share of the length.
   * @param {Interval} times @returns {Interval}
   */
  fitted([from, to], margin = 0) {
    const [earliest, last] = this.#extent;
    const length = Math.min(
      Math.max((to - from) * (1 + 2 * margin), SHORTEST_VIEW_NS),
      2 * Math.max(last - earliest, SHORTEST_VIEW_NS),
    );
    const middle = Math.min(Math.max((from + to) / 2, earliest), last);
    return [Math.round(middle - length / 2), Math.round(middle + length / 2)];
  }

  /** @param {Interval} times `more` has other changes to the state. */
  show(times, { margin = 0, replace = false, more = {} } = {}) {
    this.state.set({ view: String(this.fitted(times, margin)), ...more }, { replace });
  }

  /**
   * @param {number} factor Of the view's length.
   * @param {number} fixed The time that stays in place.
   */
  zoom(factor, fixed = this.focus) {
    const [from, to] = this.view;
    if (factor < 1 && to - from <= SHORTEST_VIEW_NS) return;
    this.#move([fixed - (fixed - from) * factor, fixed + (to - fixed) * factor]);
  }

  /** @param {number} ns */
  pan(ns) {
    this.#move([this.view[0] + ns, this.view[1] + ns]);
  }

  /** What keys and buttons zoom around. */
  get focus() {
    return (this.view[0] + this.view[1]) / 2;
  }

  /** What the keys that move a view do, and its buttons by their ids. */
  get commands() {
    const pan = (/** @type {number} */ direction) =>
      this.pan(direction * PAN_SHARE * (this.view[1] - this.view[0]));
    return {
      keys: {
        w: () => this.zoom(ZOOM),
        s: () => this.zoom(1 / ZOOM),
        a: () => pan(-1),
        d: () => pan(1),
      },
      buttons: {
        "zoom-in": () => this.zoom(ZOOM ** 2),
        "zoom-out": () => this.zoom(1 / ZOOM ** 2),
      },
    };
  }

  /** @param {Interval} times */
  #move(times) {
    const { view, at } = this.#lastMove;
    this.show(times, {
      replace: view === this.state.get("view") && performance.now() - at < MOVE_MS,
    });
    this.#lastMove = { view: this.state.get("view"), at: performance.now() };
  }
}

/** @param {string} text @returns {Interval | null} */
export function interval(text) {
  const [from, to] = text.split(",").map(Number);
  return Number.isFinite(to - from) && from < to ? [from, to] : null;
}
