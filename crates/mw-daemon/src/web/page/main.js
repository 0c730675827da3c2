// Ties the parts of the page together: what the address and the daemon's events change.

/** @import {Dashboard} from "./board.js" */
import * as actions from "./actions.js";
import { address, read } from "./address.js";
import { Stream } from "./api.js";
import { SHOWS, apply, board, elapsed } from "./board.js";
import { byId } from "./dom.js";
import * as filters from "./filters.js";
import * as keys from "./keys.js";
import * as list from "./list.js";
import { Log } from "./log.js";
import { Merged } from "./merged.js";
import * as panel from "./panel.js";
import * as screen from "./screen.js";
import * as timeline from "./timeline.js";
import * as usage from "./usage.js";

/** Run times show seconds in a job's first minute, and then minutes. */
const TICK_MS = 1000;
const SLOW_TICK_MS = 20_000;

/** @type {Log | Merged | undefined} */
let source;
let [frame, tick, trouble] = [0, 0, ""];
/** What each part was last set up for. @type {Map<string, string>} */
const setUpFor = new Map();

const stream = new Stream({ query, onEvent, onTrouble });

/**
 * Whether what a part depends on has changed since this was last asked.
 * @param {string} part
 * @param {...unknown} causes
 */
function hasChanged(part, ...causes) {
  const [before, now] = [setUpFor.get(part), JSON.stringify(causes)];
  setUpFor.set(part, now);
  return before !== now;
}

/** A hidden tab follows only the jobs, for its title. */
function query() {
  if (document.hidden) return {};
  return { job: address.job, usage: address.details !== "", ...(source instanceof Merged && source.isWanted() ? source.query() : {}) };
}

function reviewStream() {
  const merged = source instanceof Merged && source.isWanted() && [source.workspace, source.search];
  if (hasChanged("stream", sessionStorage.getItem("token"), document.hidden, address.job, address.details, merged)) stream.open();
}

function onAddress() {
  const { job, workspace, search, at, view, span, until } = address;
  if (hasChanged("job", job)) {
    usage.clear();
    panel.reset();
  }
  if (hasChanged("log", job, workspace, search, at)) {
    if (source instanceof Log) source.close();
    byId("log-summary").textContent = "";
    screen.attach(undefined);
    if (job) source = new Log(job, search, /^\d+$/.test(at) ? Number(at) : undefined);
    else source = workspace ? new Merged(workspace, search, reviewStream) : undefined;
  }
  if (hasChanged("timeline", view, span, until, document.hidden, board.hasArrived)) void timeline.open();
  reviewStream();
  draw();
}

/**
 * @param {string} name
 * @param {any} data
 */
function onEvent(name, data) {
  if (name === "dashboard") onDashboard(data);
  else if (name === "usage") usage.add(data);
  else if (name === "growth" && source instanceof Log) source.onGrowth(data);
  else if (name === "merged" && source instanceof Merged) {
    source.onLines(data);
    reviewStream();
  }
}

/** @param {Dashboard} news */
function onDashboard(news) {
  apply(news);
  if (source instanceof Merged && news.jobs.some((job) => job.workspace === address.workspace)) source.revive();
  entitle();
  timeline.renew();
  if (news.is_whole) return onAddress();
  reviewStream();
  return drawSoon();
}

/** @param {string} text */
function onTrouble(text) {
  if (text === trouble) return;
  trouble = text;
  byId("trouble").textContent = text;
  document.body.classList.toggle("stale", text !== "");
  board.staleSince = text ? (board.staleSince ?? Date.now()) : undefined;
  entitle();
  drawSoon();
}

/** A tab in the background says what needs a person. */
function entitle() {
  const [needy, running] = [SHOWS.needy, SHOWS.running].map(({ passes }) => [...board.jobs.values()].filter(passes).length);
  const news = trouble ? "offline" : needy ? `${needy} need${needy === 1 ? "s" : ""} you` : running;
  document.title = news ? `(${news}) meanwhile` : "meanwhile";
}

function drawSoon() {
  frame ||= requestAnimationFrame(draw);
}

function draw() {
  cancelAnimationFrame(frame);
  frame = 0;
  const isTimeline = address.view === "timeline";
  [byId("list").hidden, byId("timeline").hidden, byId("sort").hidden] = [isTimeline, !isTimeline, isTimeline];
  document.body.classList.toggle("has-panel", Boolean(address.job || address.workspace));
  filters.draw();
  panel.draw();
  (isTimeline ? timeline : list).draw();
  if (hasChanged("selection", address.job, address.workspace, board.hasArrived)) keys.keepFocusInSight();

  clearTimeout(tick);
  const running = [...board.jobs.values()].filter(SHOWS.running.passes);
  if (running.length === 0 || trouble) return;
  const onTick = () => {
    timeline.renew();
    drawSoon();
  };
  tick = window.setTimeout(onTick, running.some((job) => elapsed(job) <= 60_000) ? TICK_MS : SLOW_TICK_MS);
}

document.addEventListener("visibilitychange", onAddress);
window.addEventListener("hashchange", () => {
  read();
  onAddress();
});
actions.listen(draw);
filters.listen();
keys.listen(draw);
list.listen(draw);
panel.listen();
timeline.listen();
read();
onAddress();
