// The lines of all jobs of a workspace, in the order of their times. While it is scrolled up it takes no more, and later goes on from there.

import { byId, element } from "./dom.js";
import * as screen from "./screen.js";
import { plain, time } from "./words.js";

/** @typedef {{job: string, at: string | null, text: string}} Line */

const MAX_LINES = 3000;
const MAX_LINE_CHARS = 2000;

export class Merged {
  #bookmark = "";
  /** @type {Record<string, string>} */
  #names = {};
  /** Nothing ran when it was last asked, so the daemon has said all. */
  #isOver = false;

  /**
   * @param {string} workspace
   * @param {string} search
   * @param {() => void} onChange Is called when the query may have changed.
   */
  constructor(workspace, search, onChange) {
    this.workspace = workspace;
    this.search = search;
    this.onScroll = onChange;
    screen.attach(this);
    byId("log-summary").textContent = `It begins with the last 200 ${search ? "matching " : ""}lines of each job, from the past day.`;
  }

  /** Whether the stream is to carry its lines. */
  isWanted() {
    return screen.isFollowing() && !this.#isOver;
  }

  query() {
    return { workspace: this.workspace, search: this.search, bookmark: this.#bookmark };
  }

  /** A job has begun in the workspace. If the log was over, it begins anew. */
  revive() {
    if (!this.#isOver) return;
    [this.#isOver, this.#bookmark] = [false, ""];
    screen.attach(this);
  }

  /** @param {{lines: Line[], names: Record<string, string>, warnings: string[], bookmark: string | null}} page */
  onLines({ lines, names, warnings, bookmark }) {
    Object.assign(this.#names, names);
    [this.#bookmark, this.#isOver] = [bookmark ?? "", bookmark === null];
    screen.keepingPlace(() => {
      screen.lines.append(...warnings.map((warning) => element("div.cut", {}, plain(warning))), ...lines.slice(-MAX_LINES).map((line) => row(line, this.#names[line.job])));
      while (screen.lines.childElementCount > MAX_LINES) screen.lines.firstElementChild?.remove();
      screen.remark(screen.lines.childElementCount > 0 ? "" : this.search ? "No line matches." : "No output.");
    });
  }

  isCaughtUp = () => true;

  toStart = () => {
    screen.follow(false);
    screen.centre(screen.lines.firstElementChild);
  };

  toEnd = () => {
    screen.follow(true);
    this.onScroll();
  };
}

/**
 * @param {Line} line
 * @param {string | undefined} name
 */
function row({ job, at, text }, name) {
  // Red is left for errors.
  const style = `color: var(--c${2 + (Number(job.slice(1)) % 5)})`;
  const shown = text.length > MAX_LINE_CHARS ? `${text.slice(0, MAX_LINE_CHARS)}…` : text;
  return element(
    "div.line.timed",
    {},
    element("time.faint", { datetime: at ?? undefined, title: at ?? undefined }, at ? `${time(at)} ` : ""),
    element("b", { style, title: job }, `${plain(name ?? job)} `),
    element("span", {}, plain(shown)),
  );
}
