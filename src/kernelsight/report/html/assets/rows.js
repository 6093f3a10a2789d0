// The timeline's rows as elements: a title beside a canvas, or a heading that folds.

import { element } from "page/dom.js";

/** @import {Frame, Lane} from "page/lanes.js" */
/** @import {Section} from "page/sections.js" */

export class Row {
  /** @type {Row[] | undefined} */
  #children;
  /** @type {Frame | undefined} */
  #drawn;
  isOpen = false;

  /** @param {Lane | Section} content @param {Row | null} parent */
  constructor(content, parent) {
    this.parent = parent;
    this.section = "make" in content ? content : null;
    this.lane = "make" in content ? (content.folded ?? null) : content;
    this.label = element("span", { className: "title", title: content.title }, content.title);
    this.canvas =
      this.lane &&
      element("canvas", { width: 0, height: 0, style: `height: ${this.lane.height}px` });
    const className = [
      "lane",
      this.section && "folds",
      !this.lane && "heading",
      this.lane?.className,
    ];
    this.element = element(
      "div",
      { className: className.filter(Boolean).join(" "), role: "treeitem", tabIndex: -1 },
      this.label,
    );
    this.element.ariaLabel = content.title || "a deeper level";
    if (this.canvas) this.element.append(this.canvas);
  }

  get children() {
    this.#children ??= this.section?.make().map((content) => new Row(content, this)) ?? [];
    return this.#children;
  }

  /** The lane, unless its own rows have taken its place. */
  get shownLane() {
    return this.isOpen ? null : this.lane;
  }

  /** @returns {Row[]} */
  get ancestors() {
    return this.parent ? [this.parent, ...this.parent.ancestors] : [];
  }

  /**
   * This row and those that show under it.
   * @param {Set<string>} toggled The sections that are not as they are at first.
   * @returns {Row[]}
   */
  unfold(toggled) {
    if (!this.section) return [this];
    this.isOpen = this.section.open !== toggled.has(this.section.id);
    this.element.ariaExpanded = String(this.isOpen);
    return this.isOpen
      ? [this, ...this.children.flatMap((child) => child.unfold(toggled))]
      : [this];
  }

  /** @param {Frame} frame */
  draw(frame) {
    const { canvas, shownLane: lane } = this;
    const context = canvas?.getContext("2d");
    const ratio = devicePixelRatio;
    if (!canvas || !lane || !context || this.#drawn === frame) return;
    this.#drawn = frame;
    const width = Math.round(frame.columns * ratio);
    const height = Math.round(lane.height * ratio);
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
      context.scale(width / frame.columns, height / lane.height);
      context.font = "11px system-ui, sans-serif";
      context.textBaseline = "middle";
    }
    context.clearRect(0, 0, frame.columns, lane.height);
    lane.draw(frame, context);
  }
}
