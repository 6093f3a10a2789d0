// Puts the page of two runs together.

/** @import {Change, DiffData} from "page/diff/types.js" */
/** @import {Column} from "page/table.js" */
/** @import {Row} from "page/types.js" */
import { showStrips } from "page/diff/strips.js";
import { byId, element, pageData, refill } from "page/dom.js";
import { formatCount, formatDuration } from "page/format.js";
import { unpackAll } from "page/packing.js";
import { number, table, text, time } from "page/table.js";
import { View } from "page/view.js";
import { bar, hint, largest, toggle } from "page/views/parts.js";

/** @type {DiffData} */
const data = pageData();
await unpackAll(data);
const view = new View([0, largest(data.strips, (strip) => strip?.length ?? 0)]);
const { state } = view, colours = new Map(data.colours);
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const [phases, kernels] = [data.phases, data.kernels].map((changes) =>
  changes.map((change, number) => ({ ...change, number, name: change.short_name ?? change.name, fullName: change.name })));

/** The kernels whose whole names pass the filter. */
let named = new Set();

/** Whether the filter and the picked kernel or phase leave it. @param {string} title @param {string} phase */
function passes(title, phase) {
  const kernel = state.get("kernel"), picked = state.get("phase");
  return (!kernel || kernel === title) && (!picked || picked === phase) && (matches(`${title} ${phase}`) || named.has(title));
}

/** @param {string} description */
function matches(description) {
  return state.get("filter").toLowerCase().split(/\s+/).every((word) => description.toLowerCase().includes(word));
}

/** @param {Column} first @param {Change[]} changes All of them, so that the filter leaves the bars' scale alone. */
function columns(first, changes) {
  /** @param {string} content @param {Row} row */
  const judged = (content, { verdict }) => element("span", { className: verdict }, content);
  const sign = (/** @type {number} */ value) => (value > 0 ? "+" : "");
  const most = largest(changes, (change) => Math.max(change.before_ns, change.after_ns));
  return [
    first,
    number("Before and after", (row) => Math.max(row.before_ns, row.after_ns), (_, row) =>
      element("span", { className: "pair" }, bar([[row.before_ns, "var(--unknown)"]], most), bar([[row.after_ns, "var(--accent)"]], most))),
    // A column with only nulls would be left out, and the three tables would no longer line up.
    number("Before", "before_ns", (ns) => (ns ? formatDuration(ns) : "–")),
    number("After", "after_ns", (ns) => (ns ? formatDuration(ns) : "–")),
    number("Change", "delta_ns", (ns, row) => judged(sign(ns) + formatDuration(ns), row)),
    number("By", (row) => row.change ?? Number.MAX_VALUE, (share, row) =>
      (row.change === null ? "–" : judged(`${sign(share)}${(100 * share).toFixed(1)}%`, row))),
    time("Noise", "noise_ns"),
    number("Launches", (row) => row.after_launches || row.before_launches, (_, row) =>
      [...new Set([row.before_launches, row.after_launches].map(formatCount))].join(" → ")),
    { ...text("Verdict", "verdict"), format: judged },
  ];
}

/** A click on a row picks it out in both runs. @param {"phase" | "kernel"} key @param {Column} first @param {typeof kernels} all */
function changes(key, first, all) {
  const isCurrent = (/** @type {Row} */ row) => row.name === state.get(key);
  const isLeft = (/** @type {typeof all[0]} */ { name, fullName, phase = name }) =>
    (key === "phase" ? matches(name) : (!state.get("phase") || state.get("phase") === phase) && matches(`${name} ${phase} ${fullName}`));
  const rows = all.filter((row) => isLeft(row) && !(state.get("changed") && row.verdict === "same"));
  if (!rows.length) return hint(`No ${key} is left here.`);
  return table({
    id: `${key}-changes`, state, sortKey: `${key}Sort`, columns: columns(first, all), rows, isCurrent,
    onRow: (row) => state.set({ kernel: "", [key]: isCurrent(row) ? "" : row.name }),
  });
}

function render() {
  if (filter.value !== state.get("filter")) filter.value = state.get("filter");
  named = new Set(kernels.filter(({ fullName, phase }) => matches(`${fullName} ${phase}`)).map(({ name }) => name));
  const changed = Boolean(state.get("changed"));
  refill(byId("changed-only"), toggle("Only changes beyond noise", changed, () => state.set({ changed: changed ? "" : "1" })));
  /** @type {Column["format"]} */
  const swatched = (name, row) => element("span", {}, element("i", { style: `background: ${colours.get(row.phase ?? name) ?? "none"}` }), name);
  const totals = columns(text("Total", "name", "name"), data.totals);
  refill(byId("totals"), table({ id: "total-changes", state, sortKey: "totalSort", columns: totals, rows: data.totals }));
  refill(byId("phases"), changes("phase", { ...text("Phase", "name", "name"), format: swatched }, phases));
  refill(byId("kernels"), changes("kernel", { ...text("Kernel", "name", "name"), format: swatched }, kernels));
}

filter.oninput = () => state.set({ filter: filter.value }, { replace: true });
state.listen((changed) => (changed.size > 1 || !changed.has("view")) && render());
render();
// For the browser's console, as in the report.
if (data.strips.some(Boolean)) Object.assign(window, { timeline: showStrips(data, view, passes).pane });
document.body.dataset.ready = "true";
