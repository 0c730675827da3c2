// The timeline: the machine's load, over a bar for each job with its waiting, its attempts and its ending.

/** @import {Phase} from "./board.js" */
import { NOTHING, address, go, link } from "./address.js";
import { explain, request } from "./api.js";
import { board, isFiltered, passing } from "./board.js";
import { byId, element, redraw } from "./dom.js";
import { MARKS, count, place, plain, size, time } from "./words.js";

/** @typedef {{began_at: string, ended_at: string | null, phase: Phase}} Attempt */
/**
 * @typedef {{job: string, title: string, workspace: string, is_service: boolean, asked_at: string, attempts: Attempt[],
 *   ended_at: string | null, phase: Phase, is_slow: boolean, summary: string}} Bar
 */
/** @typedef {{from: string, to: string, cpu_percent: number, memory_percent: number | null}} Load */
/** @typedef {{since: string, until: string, now: string, bars: Bar[], left_out: number, loads: Load[], cores: number, memory_bytes: number}} Timeline */

/** @type {[number, string][]} */
const SPANS = [[120, "2 min"], [600, "10 min"], [3600, "1 hour"], [4 * 3600, "4 hours"], [12 * 3600, "12 hours"], [86_400, "1 day"], [7 * 86_400, "1 week"]];
const LEAST_SPAN = 10;
const MOST_SPAN = 90 * 86_400;
/** The seconds between two labels of the axis. */
const STEPS = [2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 86_400, 2 * 86_400, 14 * 86_400];
const LABEL_PIXELS = 110;
const MAX_ROWS = 200;
const FULL_PERCENT = 90;
/** The changes within this long share one renewal. */
const PAUSE_MS = 1000;
const LEAST_DRAG_PIXELS = 8;

/** @type {Timeline | undefined} */
let shown;
let trouble = "";
let timer = 0;
/** How many requests have been made, and the latest of them that is over. */
let [turn, finished] = [0, 0];

/** Fetches the period that the address names, at once. */
export async function open() {
  clearTimeout(timer);
  timer = 0;
  if (address.view !== "timeline" || document.hidden) return;
  const own = ++turn;
  const { until, seconds } = period();
  try {
    const query = { since: new Date(until - 1000 * seconds).toISOString(), until: address.until && new Date(until).toISOString() };
    const reply = await (await request("timeline", query)).json();
    if (own !== turn) return;
    [shown, trouble] = [reply, ""];
  } catch (error) {
    trouble = explain(error);
  } finally {
    finished = Math.max(finished, own);
  }
  draw();
}

/** Fetches it again soon, if it reaches to the present. */
export function renew() {
  if (timer || address.until || address.view !== "timeline") return;
  timer = window.setTimeout(() => {
    timer = 0;
    if (finished < turn) renew();
    else void open();
  }, PAUSE_MS);
}

export function draw() {
  redraw(byId("period"), controls());
  if (!shown) return redraw(byId("bars"), [element("p.remark", {}, trouble)]);
  const passes = new Set(passing().map((job) => job.id));
  const bars = shown.bars.filter((bar) => !isFiltered() || passes.has(bar.job));
  const longest = new Set(bars.toSorted((a, b) => Number(b.phase === "failed") - Number(a.phase === "failed") || length(b) - length(a)).slice(0, MAX_ROWS));
  const kept = bars.filter((bar) => longest.has(bar) || bar.job === address.job);
  const leftOut = shown.left_out + bars.length - kept.length;
  const full = shown.loads.filter((load) => Math.max(load.cpu_percent, load.memory_percent ?? 0) >= FULL_PERCENT);
  redraw(byId("machine"), [
    lane("", axis(shown)),
    lane(`CPU, ${count(shown.cores, "core")}`, plot(shown.loads, "CPU", (load) => load.cpu_percent)),
    lane(`Memory, ${size(shown.memory_bytes)}`, plot(shown.loads, "Memory", (load) => load.memory_percent)),
  ]);
  return redraw(byId("bars"), [
    element("div.bands", { "data-key": "bands" }, ...full.map((load) => element("i", { style: stretch(load.from, load.to) }))),
    ...[...Map.groupBy(kept, (bar) => bar.workspace)].map(([path, own]) =>
      element("section", { "data-key": path }, element("h2", {}, place(path).path), ...own.map(row)),
    ),
    trouble && element("p.remark", {}, trouble),
    bars.length === 0 && element("p.remark", {}, `No job${isFiltered() ? " that passes the filters" : ""} waited or ran in this period.`),
    leftOut > 0 && element("p.remark", {}, `There is no room for the shortest ${count(leftOut, "job")}. A shorter period or a filter shows them.`),
  ]);
}

/** Dragging across the machine's plots zooms to that stretch. */
export function listen() {
  const [machine, selection] = [byId("machine"), byId("dragged")];
  /** @type {number | undefined} */
  let start;
  machine.addEventListener("pointerdown", (event) => {
    start = event.clientX;
    machine.setPointerCapture(event.pointerId);
  });
  machine.addEventListener("pointermove", ({ clientX }) => {
    if (start === undefined) return;
    selection.hidden = false;
    selection.style.cssText = `left: ${Math.min(start, clientX) - machine.getBoundingClientRect().left}px; width: ${Math.abs(clientX - start)}px`;
  });
  machine.addEventListener("lostpointercapture", () => ([start, selection.hidden] = [undefined, true]));
  machine.addEventListener("pointerup", ({ clientX }) => {
    const track = machine.querySelector(".track")?.getBoundingClientRect();
    if (start === undefined || !track || !shown || Math.abs(clientX - start) < LEAST_DRAG_PIXELS) return;
    const [since, until] = [Date.parse(shown.since), Date.parse(shown.until)];
    const [from, to] = [Math.min(start, clientX), Math.max(start, clientX)].map((x) => since + ((x - track.left) / track.width) * (until - since));
    go(between(from, to));
  });
}

/** Without a period in the address, it is the shortest that has the jobs of the past day. */
function period() {
  const now = Date.now();
  const ages = [...board.jobs.values()].map((job) => (now - Date.parse(job.started_at ?? "")) / 1000);
  const oldest = ages.reduce((most, age) => (age < 86_400 && age > most ? age : most), 0);
  const fitting = SPANS.find(([seconds]) => seconds > oldest)?.[0] ?? 86_400;
  return { until: Math.min(Number(address.until) || now, now), seconds: Math.min(Math.max(Number(address.span) || fitting, LEAST_SPAN), MOST_SPAN) };
}

/**
 * @param {number} from
 * @param {number} to
 */
function between(from, to) {
  return { span: String(Math.max(LEAST_SPAN, Math.round((to - from) / 1000))), until: to < Date.now() - 1000 ? String(Math.round(to)) : "" };
}

function controls() {
  const { until, seconds } = period();
  const [since, half] = [until - 1000 * seconds, 500 * seconds];
  const step = /** @type {(label: string, changes: {span: string, until: string}, isCurrent?: boolean) => HTMLElement} */ (
    (label, changes, isCurrent) => element("a.button", { "data-key": label, href: link(changes), "aria-current": isCurrent && "true" }, label)
  );
  const bar = shown?.bars.find(({ job }) => job === address.job);
  const around = bar && between(Date.parse(bar.asked_at) - length(bar) / 4 - 2000, Date.parse(bar.asked_at) + 1.25 * length(bar) + 2000);
  return [
    element("div.choices", {}, ...SPANS.map(([span, label]) => step(label, { span: String(span), until: "" }, span === seconds && !address.until))),
    element(
      "div.choices",
      {},
      step("Earlier", between(since - half, until - half)),
      step("Later", between(since + half, until + half)),
      step("Zoom in", between(since + (address.until ? half / 2 : half), until - (address.until ? half / 2 : 0))),
      step("Zoom out", between(since - half, until + half)),
      around && step(`Zoom to ${address.job}`, around),
    ),
  ];
}

/** @param {Bar} bar */
function length(bar) {
  return Date.parse(bar.ended_at ?? shown?.now ?? "") - Date.parse(bar.asked_at);
}

/**
 * Where an instant lies, in percent of the period.
 * @param {number} instant
 */
function percent(instant) {
  const [since, until] = [shown?.since, shown?.until].map((end) => Date.parse(end ?? ""));
  return Math.min(100, Math.max(0, (100 * (instant - since)) / (until - since)));
}

/**
 * @param {string} from
 * @param {string | null} to
 */
function stretch(from, to) {
  const [left, right] = [from, to ?? shown?.now ?? from].map((end) => percent(Date.parse(end)));
  return `left: ${left.toFixed(2)}%; width: ${(right - left).toFixed(2)}%`;
}

/**
 * @param {string} label
 * @param {HTMLElement} track
 */
function lane(label, track) {
  return element("div.lane", {}, element("span.label.faint", {}, label), track);
}

/** @param {Timeline} timeline */
function axis(timeline) {
  const [since, until] = [Date.parse(timeline.since), Date.parse(timeline.until)];
  const room = Math.max(2, (byId("machine").querySelector(".track")?.clientWidth ?? 0.7 * byId("machine").clientWidth) / LABEL_PIXELS);
  const step = 1000 * (STEPS.find((seconds) => (until - since) / 1000 / seconds <= room) ?? MOST_SPAN);
  const offset = 60_000 * new Date(since).getTimezoneOffset();
  const labels = [];
  for (let at = Math.ceil((since - offset) / step) * step + offset; at < until; at += step) {
    labels.push(element("span", { style: `left: ${percent(at).toFixed(2)}%` }, time(at, step < 60_000)));
  }
  return element("div.track.axis", {}, ...labels);
}

/**
 * @param {Load[]} loads
 * @param {string} name
 * @param {(load: Load) => number | null} valueOf
 */
function plot(loads, name, valueOf) {
  const column = /** @param {Load} load */ (load) => {
    const value = valueOf(load);
    const attributes = { style: `${stretch(load.from, load.to)}; height: ${value}%`, title: `${value}% at ${time(load.to)}` };
    return value !== null && element(value >= FULL_PERCENT ? "i.full" : "i", attributes);
  };
  const peak = Math.max(0, ...loads.map((load) => valueOf(load) ?? 0));
  const description = loads.length > 0 ? `${name}: at most ${peak}%` : `${name} was not measured, since no job worked`;
  return element("div.track.plot", { role: "img", "aria-label": description }, ...loads.map(column), element("span", {}, loads.length > 0 ? `peak ${peak}%` : "not measured"));
}

/** @param {Bar} bar */
function row(bar) {
  const attempt = /** @param {Attempt} one */ (one) => element(`i.attempt.${one.phase}`, { style: stretch(one.began_at, one.ended_at) });
  const [left, right] = [bar.asked_at, bar.ended_at ?? shown?.now ?? ""].map((end) => percent(Date.parse(end)));
  const underTheBar = left < 40 ? `padding-left: ${left.toFixed(0)}%` : `text-align: right; padding-right: ${(100 - right).toFixed(0)}%`;
  const target = { "data-key": bar.job, "data-job": bar.job, href: link({ ...NOTHING, job: bar.job }), "aria-current": address.job === bar.job && "true" };
  return element(
    bar.is_service ? "a.lane.bar.service" : "a.lane.bar",
    target,
    element("span.label", {}, element(`span.id.${bar.phase}`, {}, `${MARKS[bar.phase]} ${bar.job} `), plain(bar.title)),
    element("span.track", {}, element("i.waiting", { style: stretch(bar.asked_at, bar.ended_at) }), ...bar.attempts.map(attempt)),
    element("span.summary", { style: underTheBar }, bar.is_slow && element("b.late", {}, "Slow: "), plain(bar.summary)),
  );
}
