// What Python puts in the page, once unpacked. Times are nanoseconds. A number that refers to nothing is -1.

export type { Page } from "page/page.js";
import type { Page } from "page/page.js";

export type Interval = [from: number, to: number];
export interface Place { start_ns: number; end_ns: number; device: number }
export interface Packed { base: number; rising: boolean; planes: number; bytes: string }

/** A tab beside the tables. */
export interface View {
  /** Its name in the address. */
  id: string;
  title: string;
  available(report: Report): boolean;
  /** Fills the element. Called when the tab opens, and when anything in the state but the timeline's view changes. */
  render(page: Page, into: HTMLElement): void;
}

/** A table's row. Its keys differ by table. */
export type Row = Record<string, any>;

export interface Report {
  kernelTime: number;
  colours: [phase: string, colour: string][];
  gpuNumbers: number[];
  channels: [name: string, title: string][];
  findings: Finding[];
  kernels: Row[];
  lines: Row[];
  phases: Row[];
  operators: Row[];
  shapes: Row[];
  modules: Row[];
  module_types: Row[];
  ranges: Row[];
  regions: Row[];
  splits: Row[];
  gaps: Row[];
  memory: Row[];
  collectives: Row[];
  ranks: Row[];
  timeline: TimelineData | null;
  code: KernelCode[];
  /** From `views.data`. */
  views: Record<string, any>;
}

export interface Finding {
  id: string;
  place: Place | null;
  /** Rows of `Report.kernels`. */
  kernels: number[];
  /** Rows of `Report.lines`. */
  lines: number[];
  /** Its position in `Report.code`, and among that kernel's findings. */
  code: [kernel: number, finding: number] | null;
}

export interface Frame { file: string; line: number; function: string; place: string; kind: number }
export interface Stack {
  /** Positions in `frames`, outermost first. */
  frames: number[];
  backward: boolean;
  /** Its model line and the user's own line, as positions in `frames`. */
  model: number;
  user: number;
}
export interface Operator { name: string; outer: string[]; call: string; module: string; moduleType: string }
export interface LaunchShape { facts: [title: string, text: string][]; code: number; counters: Record<string, number> }

/** Launches of one kernel shape, operator and GPU. The costs are of one launch. */
export interface Group {
  /** A row of `Report.kernels`, or -1 for a transfer or a whole graph. */
  kernel: number;
  title: string;
  colour: number;
  /** Its phase and where that label comes from, or a transfer's size. */
  label: string;
  /** A position in `launchShapes`. */
  shape: number;
  flops: number | null;
  bytes: number | null;
  floor: number | null;
  bound: string | null;
  tensor: number | null;
  dram: number | null;
  /** The rows of `Report.shapes` that it serves, with its share of time, calls, FLOPs, bytes and floor. */
  parts: [row: number, share: number, calls: number, flops: number | null, bytes: number | null, floor: number | null][];
}

/** Launches, transfers or graphs that differ only in their times. */
export interface Item extends Group {
  /** Its position in `Page.items`. */
  number: number;
  /** `operator`, `stack` and `collective` are rows of the capture's tables. */
  operator: number;
  stack: number;
  collective: number;
  device: number;
  process: number;
  /** The thread of the call that launched it. */
  thread: number;
  /** A position in `scopes`. */
  scope: number;
  /** Its rows of `Report.lines` and `Report.collectives`. */
  line: number;
  collectiveRow: number;
  /** In the whole run. */
  launches: number;
  time: number;
  longest: number;
}

export interface SpanColumns { start: Float64Array; duration: Float64Array }
export interface Edges { starts: Float64Array; ends: Float64Array }
export interface Segment {
  start_ns: number; end_ns: number; l1: string; colour: number; confidence: number | null; agreement: number | null;
}
export interface StreamData extends SpanColumns {
  title: string;
  /** Whether the source knew the stream, so that its kernels run in turn. */
  ordered: boolean;
  item: Float64Array;
  /** From the start of the call to the start on the GPU. */
  lag: Float64Array;
}
export interface MemoryData { title: string; start: Float64Array; highest: Float64Array; reserved: Float64Array }
export interface RegionData { title: string; colour: number | null; warps: Edges; sms: Edges }
export interface DeviceData {
  number: number;
  title: string;
  /** Its rank, if it has one, or else its number. */
  shortTitle: string;
  processes: number[];
  first: number;
  last: number;
  streams: StreamData[];
  memory: MemoryData[];
  lost: SpanColumns;
  regions: RegionData[];
  inferred: Segment[];
  marked: Segment[];
  samples: SpanColumns & { values: Record<string, Float64Array> };
  overview: { binNs: number; perMille: Record<string, Float64Array>; busy: Float64Array } | null;
}
export interface ThreadData extends SpanColumns {
  number: number;
  process: number;
  title: string;
  open: boolean;
  text: Float64Array;
  kind: Float64Array;
}

export interface TimelineData {
  first: number;
  last: number;
  /** The start of the first event on the host. */
  earliest: number;
  /** In a run too long to hold every launch, the times in which it does. */
  detail: Interval[] | null;
  steps: { start: Float64Array; duration: Float64Array; warmUp: number; device: number } | null;
  /** When start-up has ended. */
  steadyFrom: number;
  /** When the recorder observed operators, which slows the host. */
  observed: Interval[];
  path: { start_ns: number; end_ns: number; part: string }[];
  devices: DeviceData[];
  threads: ThreadData[];
  texts: string[];
  callsTitle: string;
  items: Record<string, Float64Array>;
  groups: Group[];
  launchShapes: LaunchShape[];
  /** By the capture's numbers. Only those that launched something are there. */
  operators: Record<number, Operator>;
  stacks: Record<number, Stack>;
  frames: Frame[];
  /** The ranges around a launch, outermost first, as positions in `rangeNames`. */
  scopes: number[][];
  rangeNames: string[];
  /** When recording began again after a pause. */
  windowStarts: Float64Array;
}

export type CodeRow = [label: string, text: string, executed: number, samples: number, reason: string, line: number];
export interface CodeFinding {
  id: string; where: string; gain: string; offset: number | null; message: string; remedy: string;
}
export interface KernelCode {
  name: string;
  fullName: string;
  launch: string;
  facts: [string, string][];
  notes: string[];
  roofline: [number, number, number, number] | null;
  findings: CodeFinding[];
  lines: CodeRow[];
  instructions: CodeRow[];
}
