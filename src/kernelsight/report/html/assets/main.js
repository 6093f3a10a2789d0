// Puts the HTML report together. `window.page` and `window.timeline` are there for the browser's console.

import { CodeView } from "page/code.js";
import { wireKeys, wireToolbar } from "page/commands.js";
import { Details } from "page/details.js";
import { pageData } from "page/dom.js";
import { cardOfCode, wireFindings } from "page/findings.js";
import { LaneInput } from "page/input.js";
import { unpackAll } from "page/packing.js";
import { Page } from "page/page.js";
import { Tabs } from "page/tabs.js";
import { Timeline } from "page/timeline.js";
import { views } from "page/views/index.js";

const report = pageData();
await unpackAll(report);
const page = new Page(report);
const timeline = page.run && new Timeline(page, page.run);
const parts = timeline && { input: new LaneInput(timeline), details: new Details(page, timeline) };
Object.assign(window, { page, timeline, parts: { ...parts, tabs: new Tabs(page, views) } });
if (report.code.length) {
  const code = new CodeView(report.code, page.state, (kernel, finding) =>
    cardOfCode(page, kernel, finding),
  );
  page.showCode = () => code.reveal();
}
wireToolbar(page);
wireFindings(page);
wireKeys(page, timeline);
if (page.selection) page.reveal();
document.body.dataset.ready = "true";
