// All that the daemon has said of jobs, queues and stacks, and which of it passes the filters.

import { address } from "./address.js";

/** @typedef {"queued" | "running" | "succeeded" | "failed" | "stopped"} Phase */
/** @typedef {{port: number, reason: string | null}} Port */
/**
 * @typedef {object} Card
 * @property {string} id
 * @property {string} command
 * @property {string} workspace
 * @property {string} conversation
 * @property {string} started_by
 * @property {Phase} phase
 * @property {string} standing
 * @property {string} [name]
 * @property {string} [host]
 * @property {string} [queue]
 * @property {string} [set]
 * @property {"input" | "secret" | "stalled" | "suspended" | "unreachable" | "crashed"} [need]
 * @property {string} [waiting_for]
 * @property {string} [started_at]
 * @property {string} [ended_at]
 * @property {string} [deadline]
 * @property {number} [usual_seconds]
 * @property {Port[]} [ports]
 * @property {boolean} [has_failed]
 * @property {boolean} [takes_input]
 */
/** @typedef {{name: string | null, summary: string, paused: boolean, is_busy: boolean, waiting: {job: string, reason: string}[]}} Queue */
/** @typedef {{name: string, job: string | null, health: string, address: string | null}} Entry */
/** @typedef {{path: string, entries: Entry[], problem: string | null}} Workspace */
/** @typedef {{is_whole: boolean, jobs: Card[], removed: string[], left_out: number, queues: Queue[], workspaces: Workspace[], home: string | null}} Dashboard */

/** @type {Record<string, {label: string, passes: (job: Card) => boolean}>} */
export const SHOWS = {
  "": { label: "All", passes: () => true },
  needy: { label: "Needs you", passes: (job) => job.need !== undefined },
  running: { label: "Running", passes: (job) => job.phase === "running" },
  waiting: { label: "Waiting", passes: (job) => job.phase === "queued" },
  failed: { label: "Failed", passes: (job) => job.has_failed === true },
};

export const board = {
  hasArrived: false,
  /** @type {Map<string, Card>} */
  jobs: new Map(),
  /** @type {Queue[]} */
  queues: [],
  /** @type {Map<string, Workspace>} */
  workspaces: new Map(),
  /** The first jobs of each queue. @type {Map<string, {place: number, reason: string}>} */
  waiters: new Map(),
  leftOut: 0,
  home: "",
  /** While the daemon is not heard: since when. Run times stand still then. @type {number | undefined} */
  staleSince: undefined,
};

/** @param {Dashboard} news */
export function apply(news) {
  if (news.is_whole) Object.assign(board, { hasArrived: true, jobs: new Map(), workspaces: new Map(), leftOut: news.left_out });
  for (const id of news.removed) board.jobs.delete(id);
  for (const job of news.jobs) board.jobs.set(job.id, job);
  for (const workspace of news.workspaces) board.workspaces.set(workspace.path, workspace);
  board.queues = news.queues;
  board.waiters = new Map(news.queues.flatMap(({ waiting }) => waiting.map(({ job, reason }, place) => [job, { place, reason }])));
  board.home = news.home ?? "";
}

/** The jobs that have the words and the conversation that are asked for, in whatever state. */
export function found() {
  const words = address.find.toLowerCase().split(/\s+/).filter(Boolean);
  const isFound = /** @param {Card} job */ (job) => (!address.who || job.conversation === address.who) && words.every((word) => has(job, word));
  return [...board.jobs.values()].filter(isFound);
}

/** The jobs that pass every filter. */
export function passing() {
  return found().filter((Object.hasOwn(SHOWS, address.show) ? SHOWS[address.show] : SHOWS[""]).passes);
}

export function isFiltered() {
  return Boolean(address.show || address.find || address.who);
}

/**
 * The workspaces of these jobs. Those that are in use keep their places, and the others follow, the latest first.
 * @param {Card[]} jobs
 */
export function grouped(jobs) {
  /** @type {Map<string, number>} */
  const latest = new Map();
  for (const job of board.jobs.values()) {
    latest.set(job.workspace, Math.max(latest.get(job.workspace) ?? 0, job.ended_at ? number(job) : Number.MAX_SAFE_INTEGER));
  }
  const groups = [...Map.groupBy(jobs, (job) => job.workspace)].map(([path, own]) => ({ path, jobs: sorted(own), latest: latest.get(path) ?? 0 }));
  return groups.toSorted((a, b) => b.latest - a.latest || a.path.localeCompare(b.path));
}

/** @param {Card} job */
export function reason(job) {
  return board.waiters.get(job.id)?.reason ?? job.waiting_for ?? "";
}

/**
 * How long a job has run, in milliseconds.
 * @param {Card} job
 */
export function elapsed(job) {
  return job.started_at ? Math.max(0, (job.ended_at ? Date.parse(job.ended_at) : (board.staleSince ?? Date.now())) - Date.parse(job.started_at)) : 0;
}

/**
 * An id or a conversation must be the whole word, so that `j1` does not find `j12`.
 * @param {Card} job
 * @param {string} word
 */
function has(job, word) {
  const texts = [job.command, job.name, job.workspace, job.started_by, job.standing, job.has_failed ? "failed" : "", job.host, job.queue];
  return [job.id, job.set, job.conversation].includes(word) || texts.some((text) => text?.toLowerCase().includes(word));
}

/** @param {Card} job */
function number(job) {
  return Number(job.id.slice(1));
}

/** @param {Card[]} jobs */
function sorted(jobs) {
  const keyed = jobs.map((job) => ({ job, key: sortKey(job) }));
  keyed.sort((a, b) => (a.key[0] < b.key[0] ? -1 : a.key[0] > b.key[0] ? 1 : a.key[1] - b.key[1]));
  return keyed.map(({ job }) => job);
}

/**
 * @param {Card} job
 * @returns {[number | string, number]}
 */
function sortKey(job) {
  if (address.sort === "longest") return [-elapsed(job), -number(job)];
  if (address.sort === "name") return [job.name ?? job.command, -number(job)];
  if (job.need) return [0, -number(job)];
  if (job.phase === "queued") return [2, board.waiters.get(job.id)?.place ?? 1000 + number(job)];
  return [job.ended_at ? 3 : 1, -number(job)];
}
