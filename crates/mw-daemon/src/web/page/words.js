// Phrases and elements. Text from a job only ever becomes a text node.

/** @import {Job} from "./api.js" */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Spells out what could break a line or reorder the text around it.
 * @param {string} text
 */
export function plain(text) {
  const spelled = /** @param {string} c */ (c) => (c === "\n" ? "↵" : `\\u{${c.charCodeAt(0).toString(16)}}`);
  return text.replaceAll(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, spelled);
}

/** @param {Job} job */
export function runTime(job) {
  if (!job.started_at) return "";
  const elapsed = (job.ended_at ? Date.parse(job.ended_at) : Date.now()) - Date.parse(job.started_at);
  const seconds = Math.max(0, Math.floor(elapsed / 1000));
  if (seconds < 60) return job.ended_at && seconds < 10 ? `${(elapsed / 1000).toFixed(1)}s` : `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m${seconds % 60}s` : `${Math.floor(minutes / 60)}h${minutes % 60}m`;
}

const TIME = new Intl.DateTimeFormat([], { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

/** @param {Job} job */
export function started(job) {
  if (!job.started_at) return `by ${job.started_by}`;
  const at = new Date(job.started_at);
  const isToday = at.toDateString() === new Date().toDateString();
  return `${(isToday ? TIME : DAY).format(at)} by ${job.started_by}`;
}

/** @param {Job} job */
export function standing(job) {
  if (job.waiting_for_input) return "needs input";
  if (job.suspended) return "suspended";
  if (job.paused) return "paused";
  if (job.stalled) return "stalled";
  if (job.state === "failed") return "failed to start";
  if (job.state === "stopped") return `stopped by ${job.stopped_by?.replace("_", " ")}`;
  if (job.state === "exited") return job.signal ? `signal ${job.signal}` : `exited ${job.exit_code}`;
  return job.state;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * A sandbox's port that is not forwarded leads to some other program, so it is no link.
 * @param {Job} job
 */
export function ports(job) {
  return job.ports.map(({ port, reason }) => {
    if (reason) {
      return Object.assign(element("s", "", `:${port}`), { title: `Not forwarded: ${reason}` });
    }
    const link = { href: `http://localhost:${port}/`, target: "_blank", rel: "noopener noreferrer" };
    return Object.assign(element("a", "", `:${port}`), link);
  });
}
