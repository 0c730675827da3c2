// Times, sizes and names as the page writes them.

/** @import {Card, Port} from "./board.js" */
import { board } from "./board.js";
import { element } from "./dom.js";

export const MARKS = { queued: "◌", running: "●", succeeded: "○", failed: "✗", stopped: "■" };

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const MINUTE = new Intl.DateTimeFormat([], { timeStyle: "short", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

/**
 * Spells out what could break a line or reorder the text around it.
 * @param {string} text
 */
export function plain(text) {
  const spelled = /** @param {string} c */ (c) => ({ "\n": "↵", "\t": "    " })[c] ?? `\\u{${c.charCodeAt(0).toString(16)}}`;
  return text.replaceAll(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, spelled);
}

/**
 * After its first minute a length that still grows is in whole minutes, so that it is seldom drawn.
 * @param {number} milliseconds
 * @param {boolean} grows
 */
export function duration(milliseconds, grows = false) {
  const [seconds, minutes, hours] = [1000, 60_000, 3_600_000].map((unit) => Math.floor(milliseconds / unit));
  if (seconds < 10 && !grows) return `${(milliseconds / 1000).toFixed(1)}s`;
  if (minutes < 1) return `${seconds}s`;
  if (hours < 1) return grows || seconds % 60 === 0 ? `${minutes}m` : `${minutes}m${seconds % 60}s`;
  return minutes % 60 === 0 ? `${hours}h` : `${hours}h${minutes % 60}m`;
}

/**
 * The time of day, after the day unless that is today.
 * @param {string | number} instant
 * @param {boolean} hasSeconds
 */
export function time(instant, hasSeconds = true) {
  const at = new Date(instant);
  const day = at.toDateString() === new Date().toDateString() ? "" : `${DAY.format(at)}, `;
  return day + (hasSeconds ? TIME : MINUTE).format(at);
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * A workspace's own name, and its path with `~` for the home directory.
 * @param {string} path
 */
export function place(path) {
  const short = board.home && path.startsWith(`${board.home}/`) ? `~${path.slice(board.home.length)}` : path;
  return { name: plain(path.split("/").at(-1) || "/"), path: plain(short) };
}

/**
 * Such as `claude-code @c7`. The number tells one agent's conversations apart.
 * @param {Card} job
 */
export function starter(job) {
  return `${job.started_by === "user" ? "you" : plain(job.started_by)} ${job.conversation}`;
}

/**
 * @param {string} url
 * @param {string} text
 */
export function outward(url, text) {
  return element("a.port", { href: url, target: "_blank", rel: "noopener noreferrer" }, text);
}

/**
 * A sandbox's port that is not forwarded leads to some other program, so it is no link.
 * @param {Port[]} all
 */
export function ports(all) {
  return all.map(({ port, reason }) =>
    reason ? element("s.port", { title: `Not forwarded: ${reason}` }, `:${port}`) : outward(`http://localhost:${port}/`, `:${port}`),
  );
}
