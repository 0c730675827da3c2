// The list of jobs. A change redraws only the rows that it concerns.

/** @import {Job} from "./api.js" */
import { byId, element, plain, ports, runTime, standing, started } from "./words.js";

const MARKS = { queued: "◌", running: "●", exited: "○", failed: "✗", stopped: "■", unknown: "?" };

/** @type {Map<string, {job: Job, row: HTMLElement}>} */
const known = new Map();
const rows = byId("rows");

/** @param {string} id */
export const find = (id) => known.get(id)?.job;

/** Running first, then newest first. */
export function ordered() {
  const rank = /** @param {Job} job */ (job) => Number(job.id.slice(1)) + (job.ended_at ? 0 : 2 ** 50);
  return Array.from(known.values(), ({ job }) => job).toSorted((a, b) => rank(b) - rank(a));
}

/** @param {{is_whole: boolean, jobs: Job[], removed: string[]}} changes */
export function apply({ is_whole, jobs, removed }) {
  const listed = new Set(jobs.map((job) => job.id));
  for (const id of is_whole ? [...known.keys()].filter((old) => !listed.has(old)) : removed) {
    known.get(id)?.row.remove();
    known.delete(id);
  }
  for (const job of jobs) {
    const row = known.get(job.id)?.row ?? Object.assign(element("tr", ""), { id: job.id, tabIndex: -1 });
    draw(row, job);
    known.set(job.id, { job, row });
  }
  let next = rows.firstElementChild;
  for (const row of ordered().flatMap((job) => known.get(job.id)?.row ?? [])) {
    if (row === next) next = row.nextElementSibling;
    else rows.insertBefore(row, next);
  }
}

/**
 * @param {HTMLElement} row
 * @param {Job} job
 */
function draw(row, job) {
  const tone = job.state === "exited" && job.exit_code !== 0 ? "failed" : job.state;
  const name = job.name ? [element("b", "", plain(job.name))] : [];
  row.className = tone;
  row.replaceChildren(
    element("td", "id", `${MARKS[tone]} ${job.id}`),
    element("td", "command", ...name, plain((job.host ? `${job.host}: ` : "") + job.command.slice(0, 300))),
    element("td", "ports", ...ports(job)),
    element("td", "state", standing(job)),
    element("td", "time", runTime(job)),
    element("td", "pid", String(job.pid ?? "")),
    element("td", "folder", plain(job.cwd.split("/").at(-1) || "/")),
    element("td", "conversation", plain(job.conversation)),
    element("td", "started", started(job)),
  );
}

export function tick() {
  for (const { job, row } of known.values()) {
    if (!job.ended_at) row.querySelector(".time")?.replaceChildren(runTime(job));
  }
}

/** @param {string} id */
export function mark(id) {
  for (const row of rows.querySelectorAll("[aria-selected]")) {
    row.removeAttribute("aria-selected");
    row.setAttribute("tabindex", "-1");
  }
  const row = known.get(id)?.row;
  row?.setAttribute("aria-selected", "true");
  row?.setAttribute("tabindex", "0");
  row?.scrollIntoView({ block: "nearest" });
}
