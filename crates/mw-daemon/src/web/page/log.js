// The selected job's log. Only the pages near what is seen are here, and the others are fetched as they are scrolled to.

/** @import {Run} from "./paint.js" */
import { link } from "./address.js";
import { explain, request } from "./api.js";
import { byId, element } from "./dom.js";
import { painted } from "./paint.js";
import * as screen from "./screen.js";
import { count, size } from "./words.js";

/** @typedef {{position: number, number: number, runs: Run[], follows_the_cut?: boolean}} Line */
/**
 * @typedef {{lines: Line[], is_contiguous: boolean, has_earlier: boolean, has_later: boolean, next: number, end: number,
 *   cut_bytes: number, matches: number | null, screen: Run[][] | null, has_ended: boolean}} Page
 */
/** @typedef {{from?: number, before?: number, keep_up?: boolean}} Seek */

const MAX_LINES = 2000;
/** Whoever scrolls to the bottom with less than this to come wants to follow. */
const NEARLY_CAUGHT_UP_BYTES = 2048;
/** Each search reads the whole log, so one that follows a job is not repeated sooner. */
const SEARCH_PAUSE_MS = 500;

export class Log {
  /** A page that takes the place of all lines. @type {Seek | undefined} */
  #jump;
  #hasEarlier = false;
  #hasLater = false;
  #next = 0;
  /** The length of the output when it was last read, and as it was last announced. */
  #end = { read: 0, known: 0 };
  #isBehind = false;
  #isFetching = false;
  #isClosed = false;
  /** The line at `at` is kept in the middle until the lines before it are here. */
  #isCentring;

  /**
   * @param {string} job
   * @param {string} search Without `at`, only its matches are shown, with the lines around them.
   * @param {number | undefined} at The position of a line to show.
   */
  constructor(job, search, at) {
    this.job = job;
    this.search = search;
    this.at = at;
    this.onlyMatches = search !== "" && at === undefined;
    this.#isCentring = at !== undefined;
    screen.attach(this);
    this.#go(at === undefined ? {} : { from: at });
  }

  close() {
    this.#isClosed = true;
  }

  /** @param {{end: number}} growth */
  onGrowth({ end }) {
    this.#end.known = end;
    this.#isBehind = true;
    void this.#fetchWhatIsWanted();
  }

  isCaughtUp = () => !this.#hasLater && this.#end.known - this.#end.read < NEARLY_CAUGHT_UP_BYTES;
  onScroll = () => void this.#fetchWhatIsWanted();
  toStart = () => this.#go({ from: 0 });
  toEnd = () => this.#go({});

  /** @param {Seek} seek */
  #go(seek) {
    this.#jump = seek;
    screen.follow(seek.from === undefined);
    void this.#fetchWhatIsWanted();
  }

  /** @returns {Seek | undefined} */
  #wanted() {
    if (this.#jump) return this.#jump;
    if (screen.isFollowing() && this.#isBehind) return { from: this.#next, keep_up: true };
    if (this.#hasEarlier && screen.isNearTheTop()) return { before: positionOf(screen.lines.firstElementChild) };
    return (this.#hasLater || this.#isBehind) && screen.isNearTheBottom() ? { from: this.#next } : undefined;
  }

  async #fetchWhatIsWanted() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    try {
      for (let seek; !this.#isClosed && (seek = this.#wanted()); ) {
        this.#isBehind &&= seek.before !== undefined;
        /** @type {Page} */
        const page = await (await request(`jobs/${this.job}/page`, { ...seek, search: this.search, only_matches: this.onlyMatches })).json();
        if (!this.#isClosed && (this.#jump ?? seek) === seek) this.#take(page, seek);
        if (seek.keep_up && this.onlyMatches) await new Promise((resolve) => setTimeout(resolve, SEARCH_PAUSE_MS));
      }
    } catch (error) {
      this.#isBehind = true;
      if (!this.#isClosed) screen.remark(explain(error));
    }
    this.#isFetching = false;
  }

  /**
   * @param {Page} page
   * @param {Seek} seek
   */
  #take(page, seek) {
    const isJump = seek === this.#jump;
    this.#jump = undefined;
    screen.keepingPlace(() => {
      if (seek.before === undefined) this.#append(page, isJump || !page.is_contiguous);
      else this.#prepend(page);
      markGaps(this.onlyMatches);
      this.#describe(page);
    });
    if (isJump && seek.from !== undefined) screen.centre(screen.lines.firstElementChild);
    if (this.#isCentring) screen.centre(screen.lines.querySelector(".chosen"));
    this.#isCentring &&= isJump;
  }

  /**
   * @param {Page} page
   * @param {boolean} replaces
   */
  #append(page, replaces) {
    const { lines } = screen;
    if (replaces || page.screen) {
      lines.replaceChildren();
      this.#hasEarlier = page.has_earlier && !page.screen;
    }
    while (lines.lastElementChild && positionOf(lines.lastElementChild) >= this.#next) lines.lastElementChild.remove();
    const rows = page.screen?.map((runs) => element("div.line.row", { "data-position": String(page.next) }, ...runs.map(painted)));
    lines.append(...(rows ?? page.lines.flatMap((line) => this.#rows(line, page))));
    for (; lines.childElementCount > MAX_LINES; this.#hasEarlier = true) lines.firstElementChild?.remove();
    [this.#next, this.#hasLater, this.#end.read] = [page.next, page.has_later, page.end];
  }

  /** @param {Page} page */
  #prepend(page) {
    const { lines } = screen;
    lines.prepend(...page.lines.flatMap((line) => this.#rows(line, page)));
    this.#hasEarlier = page.has_earlier && page.lines.length > 0;
    for (; lines.childElementCount > MAX_LINES; this.#hasLater = true) {
      this.#next = positionOf(lines.lastElementChild);
      lines.lastElementChild?.remove();
    }
  }

  /**
   * @param {Line} line
   * @param {Page} page
   */
  #rows({ position, number, runs, follows_the_cut }, page) {
    const attributes = { "data-position": String(position), "data-number": String(number) };
    const row =
      this.onlyMatches && runs.some((run) => run.found)
        ? element("a.line", { ...attributes, href: link({ at: String(position) }), title: "Show this line in the whole log", draggable: "false" }, ...runs.map(painted))
        : element(position === this.at ? "div.line.chosen" : "div.line", attributes, ...runs.map(painted));
    const cut = follows_the_cut && element("div.cut", { "data-position": String(position) }, `${size(page.cut_bytes)} were cut from the log here.`);
    return cut ? [cut, row] : [row];
  }

  /** @param {Page} page */
  #describe({ matches, cut_bytes, has_ended }) {
    const found = matches !== null && (matches === 0 ? "No line matches." : `${count(matches, "line")} ${matches === 1 ? "matches" : "match"}.`);
    const cut = cut_bytes > 0 && `${size(cut_bytes)} of the output are no longer in the log${found ? ", and were not searched" : ""}.`;
    const summary = [found, cut].filter(Boolean).join(" ");
    if (byId("log-summary").textContent !== summary) byId("log-summary").textContent = summary;
    const isEmpty = screen.lines.childElementCount === 0 && !found && !cut;
    screen.remark(isEmpty ? (has_ended ? "It printed nothing." : "No output yet.") : "");
  }
}

/** @param {Element | null} line */
function positionOf(line) {
  return Number(line?.getAttribute("data-position"));
}

/** @param {boolean} mayHaveGaps */
function markGaps(mayHaveGaps) {
  let last = Infinity;
  for (const line of mayHaveGaps ? screen.lines.querySelectorAll(".line") : []) {
    const number = Number(line.getAttribute("data-number"));
    line.classList.toggle("after-gap", number > last + 1);
    last = number;
  }
}
