// The header's controls: the views, the filters and the order. Also the log's search, which is typed likewise.

/** @import {Card} from "./board.js" */
import { address, adjust, go, link } from "./address.js";
import { SHOWS, board, found } from "./board.js";
import { byId, element, inputById, redraw } from "./dom.js";
import { place, starter } from "./words.js";

const TYPING_PAUSE_MS = 150;
const MAX_CONVERSATIONS = 200;
const FIELDS = /** @type {const} */ (["find", "search"]);

/** The fields whose text has yet to reach the address, each with its timer. @type {Map<string, number>} */
const typing = new Map();

export function draw() {
  const jobs = found();
  const choice = /** @type {(changes: {view: string} | {show: string}, isCurrent: boolean, ...label: (string | Node)[]) => HTMLElement} */ (
    (changes, isCurrent, ...label) => element("a.button", { href: link(changes), "aria-current": isCurrent && "true" }, ...label)
  );
  redraw(byId("views"), [choice({ view: "" }, address.view !== "timeline", "Jobs"), choice({ view: "timeline" }, address.view === "timeline", "Timeline")]);
  const shows = Object.entries(SHOWS).map(([show, { label, passes }]) => {
    const number = jobs.filter(passes).length;
    return choice({ show }, address.show === show, `${label} `, element(number > 0 && show ? `b.${show}` : "b.faint", {}, number.toLocaleString()));
  });
  redraw(byId("shows"), shows);
  const latest = [...new Map([...board.jobs.values()].map((job) => [job.conversation, job])).values()];
  const option = /** @param {Card} job */ (job) => element("option", { "data-key": job.conversation, value: job.conversation }, `${starter(job)} in ${place(job.workspace).name}`);
  const newest = latest.toSorted((a, b) => Number(b.conversation.slice(2)) - Number(a.conversation.slice(2)));
  redraw(byId("who"), [element("option", { value: "" }, "Everyone"), ...newest.slice(0, MAX_CONVERSATIONS).map(option)]);
  [inputById("who").value, inputById("sort").value] = [address.who, address.sort];
  for (const name of FIELDS) {
    if (!typing.has(name) && inputById(name).value !== address[name]) inputById(name).value = address[name];
  }
}

/** Puts what has been typed into the address now. */
export function settleTyping() {
  for (const [name, timer] of typing) {
    clearTimeout(timer);
    typing.delete(name);
    adjust(name === "search" ? { search: inputById(name).value, at: "" } : { find: inputById(name).value });
  }
}

export function listen() {
  for (const name of FIELDS) {
    byId(name).addEventListener("input", () => {
      clearTimeout(typing.get(name));
      typing.set(name, window.setTimeout(settleTyping, TYPING_PAUSE_MS));
    });
  }
  for (const name of ["who", "sort"]) byId(name).addEventListener("change", () => go({ [name]: inputById(name).value }));
}
