// What the timeline's buttons and the page's keys do.

import { Samples } from "page/counters.js";
import { byId } from "page/dom.js";
import { listenForKeys, wireButtons } from "page/keys.js";

/** @import {Timeline} from "page/timeline.js" */
/** @import {Page} from "page/types.js" */

/** @param {Page} page @param {Timeline | null} timeline */
export function wireKeys(page, timeline) {
  const help = /** @type {HTMLDialogElement} */ (byId("keys"));
  listenForKeys({
    "/": () => byId("filter").focus(),
    "?": () => help.showModal(),
    Escape: () => page.undoNarrowest(),
    ...(timeline && {
      ...page.commands.keys,
      0: () => showAll(page),
      f: () => page.zoomToSelection(),
      m: () => page.markSelection(),
      n: () => page.stepTo("next"),
      p: () => page.stepTo("previous"),
      l: () => page.stepTo("slowest"),
      k: () => page.stepTo("nextSlowest"),
      c: () => page.selection && timeline.showCall(page.selection),
      i: () => byId("details").focus(),
      "]": () => page.goToStep(1),
      "[": () => page.goToStep(-1),
    }),
  });
  wireButtons({ "show-keys": () => help.showModal() });
}

/** The template has a button only where the capture has what it shows. @param {Page} page */
export function wireToolbar(page) {
  const { report, state } = page;
  wireButtons({
    "show-all": () => showAll(page),
    ...page.commands.buttons,
    "previous-step": () => page.goToStep(-1),
    "show-step": () => page.goToStep(1),
    "show-path": () => showPath(page),
    "show-burst": () => showBurst(page),
    "show-regions": () => page.jump(report.regions[0].place, {}, 0.05),
    "show-split": () => page.jump(report.splits[0].place, {}, 0.05),
    "mark-view": () => page.setStretch(page.view),
    "show-tall": () => state.set({ tall: state.get("tall") ? "" : "1" }),
  });
}

/** @param {Page} page */
function showAll(page) {
  const { first = 0, last = 0 } = page.report.timeline ?? {};
  page.showAfresh([first, last], 0.01);
}

/** @param {Page} page */
function showPath(page) {
  const path = page.run?.path;
  if (path) {
    page.showAfresh([path.start[0], path.reach[path.length - 1]], 0.02);
  }
}

/** @param {Page} page */
function showBurst(page) {
  const gpu = page.run?.gpus.find(({ data }) => data.samples.start.length);
  const [from, to] = page.view;
  if (!gpu) return;
  const { first, last, steps } = gpu.run.data;
  const after = to - from >= last - first ? (steps?.start[steps.warmUp] ?? 0) : (from + to) / 2;
  page.showAfresh(Samples.of(gpu).burstAfter(after), 0.05);
}
