// The list: what needs a person, the queues and hosts, and each workspace with its stack and its jobs.

/** @import {Card, Entry, Queue} from "./board.js" */
import { button } from "./actions.js";
import { NOTHING, address, link } from "./address.js";
import { board, elapsed, grouped, isFiltered, passing, reason } from "./board.js";
import { byId, element, redraw } from "./dom.js";
import { MARKS, count, duration, outward, place, plain, ports, starter, time } from "./words.js";

/** A list begins with this many waiting jobs and this many ended ones, or under a filter with the larger number. */
const FOLDED_ROWS = 5;
const MORE_ROWS = 50;
const FIRST_WORKSPACES = 20;
/** The key under which the list of workspaces is unfolded. No workspace has it. */
const WORKSPACES = "workspaces";

const NEEDS = {
  input: "waits for an answer",
  secret: "waits for a password",
  stalled: "has printed and done nothing for long",
  suspended: "has been halted by a signal",
  unreachable: "cannot be reached",
  crashed: "has failed",
};

/** How many more rows each list has been asked for. @type {Map<string, number>} */
const unfolded = new Map();

export function draw() {
  const groups = grouped(passing());
  const most = FIRST_WORKSPACES + (unfolded.get(WORKSPACES) ?? 0);
  const jobs = [...board.jobs.values()];
  const sets = Map.groupBy(jobs, (job) => job.set);
  redraw(byId("list"), [
    needs(jobs.filter((job) => job.need)),
    shared(jobs),
    ...groups.slice(0, most).map((group) => workspace(group.path, group.jobs, sets)),
    groups.length > most && more(WORKSPACES, count(groups.length - most, "more workspace")),
    groups.length === 0 && board.hasArrived && nothing(),
    board.leftOut > 0 && element("p.remark", {}, `There is no room for ${count(board.leftOut, "job")}. \`mw jobs --all\` lists them.`),
  ]);
}

/** @param {() => void} onChange */
export function listen(onChange) {
  byId("list").addEventListener("click", ({ target }) => {
    const key = target instanceof HTMLElement && target.dataset.more;
    if (!key) return;
    unfolded.set(key, (unfolded.get(key) ?? 0) + MORE_ROWS);
    onChange();
  });
}

function nothing() {
  if (board.jobs.size > 0) {
    return element("div.empty", {}, element("p", {}, "No job matches."), element("a", { href: link({ show: "", find: "", who: "" }) }, "Show all jobs"));
  }
  const advice = element("p", {}, "Start one in a terminal, and it shows up here.");
  return element("div.empty", {}, element("h2", {}, "No jobs yet"), advice, element("pre", {}, "mw run -- cargo build"));
}

/** @param {Card[]} jobs */
function needs(jobs) {
  const item = /** @param {Card} job */ (job) => {
    const what = element("b", {}, `${job.id} ${plain(job.name ?? job.command.slice(0, 60))}`);
    const text = ` in ${place(job.workspace).name} ${NEEDS[job.need ?? "input"]}`;
    return element("li", { "data-key": job.id }, element("a", { href: link({ ...NOTHING, job: job.id }) }, what, text));
  };
  const rest = jobs.length > FOLDED_ROWS && element("li", {}, element("a", { href: link({ show: "needy" }) }, `and ${jobs.length - FOLDED_ROWS} more`));
  const items = element("ul", {}, ...jobs.slice(-FOLDED_ROWS).map(item), rest);
  return jobs.length > 0 && element("section.needs", { "data-key": "needs" }, element("h2", {}, "Needs you"), items);
}

/**
 * The queues and the hosts that are in use.
 * @param {Card[]} jobs
 */
function shared(jobs) {
  const queue = /** @param {Queue} card */ ({ name, summary, paused }) => {
    const label = paused ? "Unpause" : "Pause";
    const toggle = button(label.toLowerCase(), name ?? "", label, { name: `${label} the queue ${name}`, key: "toggle" });
    return element(paused ? "li.paused" : "li", { "data-key": `queue ${name}` }, element("span", {}, element("b", {}, "Queue "), plain(summary)), toggle);
  };
  const hosts = [...Map.groupBy(jobs.filter((job) => job.host && !job.ended_at), (job) => job.host ?? "")].map(([name, own]) => {
    const isAway = own.some((job) => job.need === "unreachable");
    const text = `${plain(name)}: ${tally(own)}${isAway ? ", and out of reach" : ""}`;
    return element(isAway ? "li.paused" : "li", { "data-key": `host ${name}` }, element("span", {}, element("b", {}, "Host "), text));
  });
  const items = [...board.queues.filter((card) => card.name && (card.is_busy || card.paused)).map(queue), ...hosts];
  return items.length > 0 && element("ul.shared", { "data-key": "shared", "aria-label": "Queues and hosts" }, ...items);
}

/**
 * @param {string} path
 * @param {Card[]} jobs
 * @param {Map<string | undefined, Card[]>} sets
 */
function workspace(path, jobs, sets) {
  const { name, path: shortened } = place(path);
  const most = (isFiltered() || address.sort ? MORE_ROWS : FOLDED_ROWS) + (unfolded.get(path) ?? 0);
  const taken = { waiting: 0, ended: 0 };
  // The row of a stack, or of a set, already says all there is to say of these.
  const folds = !(isFiltered() || address.sort || unfolded.has(path));
  const healthy = new Set(board.workspaces.get(path)?.entries.filter(({ health }) => health === "ready" || health === "done").map(({ job }) => job));
  const isCovered = /** @param {Card} job */ (job) => folds && (healthy.has(job.id) || board.jobs.has(job.set ?? ""));
  const hasRoom = /** @param {Card} job */ (job) => job.phase === "running" || ++taken[job.ended_at ? "ended" : "waiting"] <= most;
  const shown = jobs.filter((job) => (!isCovered(job) && hasRoom(job)) || job.need || job.id === address.job);
  const log = { href: link({ ...NOTHING, workspace: path }), "aria-label": `Merged log of ${shortened}`, "aria-current": address.workspace === path && "true" };
  const title = element("div", {}, element("h2", {}, name), element("span.faint", {}, `${shortened} · ${tally(jobs)}`));
  return element(
    "section.workspace",
    { "data-key": path },
    element("header", {}, title, element("a.button", log, "Merged log")),
    stack(path, shortened),
    element("ul.jobs", { "data-key": "jobs" }, ...shown.map((job) => row(job, sets.get(job.id)))),
    shown.length < jobs.length && more(path, `${(jobs.length - shown.length).toLocaleString()} more`),
  );
}

/**
 * @param {string} path
 * @param {string} name
 */
function stack(path, name) {
  const { entries = [], problem = null } = board.workspaces.get(path) ?? {};
  if (entries.length === 0 && !problem) return undefined;
  const isLive = entries.some(({ health }) => !["down", "done", "failed"].includes(health));
  return element(
    "div.stack",
    { "data-key": "stack" },
    problem ? element("p.failed", {}, plain(problem)) : element("ul", { "aria-label": "Stack" }, ...entries.map(entry)),
    element(
      "div.buttons",
      {},
      button("up", path, "Up", { name: `Bring up the stack in ${name}`, isOff: problem !== null }),
      button("down", path, "Down", { name: `Take down the stack in ${name}`, isOff: !isLive && !problem }),
    ),
  );
}

/** @param {Entry} card */
function entry({ name, job, health, address: url }) {
  const words = [element("b", {}, plain(name)), ` ${health}`];
  const port = url && `:${url.split(":").at(-1)}`;
  return element(
    `li.entry.${health}`,
    { "data-key": name },
    job ? element("a", { href: link({ ...NOTHING, job }) }, ...words) : element("span", {}, ...words),
    port && (url.startsWith("http://") ? outward(url, port) : element("span.port", {}, port)),
  );
}

/**
 * @param {Card} job
 * @param {Card[] | undefined} members
 */
function row(job, members) {
  const target = { href: link({ ...NOTHING, job: job.id }), "data-job": job.id, "aria-current": address.job === job.id && "true" };
  const facts = [starter(job), job.host && `on ${plain(job.host)}`, job.set && `in the set ${job.set}`, job.ended_at && `ended ${time(job.ended_at, false)}`];
  return element(
    `li.job.${job.need && !job.ended_at ? "needy" : job.phase}`,
    { "data-key": job.id },
    element(
      "a.what",
      target,
      element("span.id", {}, element("span", { "aria-hidden": "true" }, `${MARKS[job.phase]} `), job.id),
      element("span.command", {}, job.name && element("b", {}, `${plain(job.name)} `), plain(job.command)),
    ),
    element("span.standing", {}, job.standing, job.started_at && element("span.faint", {}, ` · ${duration(elapsed(job), !job.ended_at)}`)),
    element(
      "span.facts",
      {},
      element("span", {}, facts.filter(Boolean).join(" · ")),
      job.phase === "queued" && element("span.reason", {}, plain(reason(job))),
      ...progress(job, members),
      ...ports(job.ports ?? []),
    ),
  );
}

/**
 * How a set's jobs stand, or how much of its usual time another job has taken.
 * @param {Card} job
 * @param {Card[] | undefined} members
 */
function progress(job, members) {
  const meter = /** @param {number} share */ (share) => element("progress", { value: Math.min(share, 1).toFixed(2), "aria-label": `Progress of ${job.id}` });
  if (members) return [element("a", { href: link({ find: job.id, show: "" }) }, `Its jobs: ${tally(members)}`)];
  if (job.phase !== "running" || !job.usual_seconds) return [];
  const share = elapsed(job) / (1000 * job.usual_seconds);
  return [meter(share), element(share > 1 ? "span.late" : "span", {}, `${share > 1 ? "over its usual" : "usually"} ${duration(1000 * job.usual_seconds)}`)];
}

/** @param {Card[]} jobs */
function tally(jobs) {
  const phases = Map.groupBy(jobs, (job) => job.phase);
  const words = /** @type {const} */ ([["running", "running"], ["queued", "waiting"], ["failed", "failed"], ["succeeded", "succeeded"], ["stopped", "stopped"]]);
  return words.flatMap(([phase, word]) => (phases.has(phase) ? `${phases.get(phase)?.length.toLocaleString()} ${word}` : [])).join(", ");
}

/**
 * @param {string} key
 * @param {string} label
 */
function more(key, label) {
  return element("button.more", { "data-key": "more", "data-more": key }, label);
}
