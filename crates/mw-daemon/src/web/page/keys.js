// What the keys do, and where the focus goes.

import { NOTHING, address, adjust, go } from "./address.js";
import { SHOWS } from "./board.js";
import { byId } from "./dom.js";
import { settleTyping } from "./filters.js";

/** What each key gives the focus to. @type {Record<string, string>} */
const CONTROLS = { "/": "#search", f: "#find", i: "#answer-text", l: "#output", e: "#limit-text", s: "[data-action=stop]", r: "[data-action=restart]" };

let lastJob = "";
let redrawPage = () => {};

/** @param {() => void} draw */
export function listen(draw) {
  redrawPage = draw;
  document.addEventListener("keydown", onKey);
  byId("help").addEventListener("click", showKeys);
}

/** When the panel closes, or takes the list's place on a narrow screen, the focus must not be left on what is hidden. */
export function keepFocusInSight() {
  const [focused, row] = [document.activeElement, document.querySelector(`[data-job="${address.job || lastJob}"]`)];
  lastJob = address.job || lastJob;
  if (focused !== document.body && focused?.checkVisibility()) return;
  if (row instanceof HTMLElement && row.checkVisibility()) row.focus();
  else byId("panel").focus();
}

function showKeys() {
  /** @type {HTMLDialogElement} */ (byId("keys")).showModal();
}

/**
 * Moves the selection among the jobs that are listed.
 * @param {string} key
 */
function move(key) {
  const rows = [...byId(address.view === "timeline" ? "bars" : "list").querySelectorAll("[data-job]")];
  const index = rows.findIndex((row) => row.hasAttribute("aria-current"));
  const row = rows.at({ Home: 0, End: -1, ArrowUp: Math.max(0, index - 1), k: Math.max(0, index - 1) }[key] ?? Math.min(index + 1, rows.length - 1));
  if (!(row instanceof HTMLElement)) return;
  row.focus();
  adjust({ ...NOTHING, job: row.dataset.job });
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof HTMLElement) || target.closest("dialog, select")) return;
  if (target instanceof HTMLInputElement) {
    if (target.id === "find" && ["Enter", "ArrowDown"].includes(key)) {
      event.preventDefault();
      settleTyping();
      redrawPage();
      move("Home");
    }
    if (key === "Escape" && !target.value) byId(target.closest("#panel") ? "output" : "main").focus();
    return;
  }
  const isInTheList = !target.closest("#panel");
  const control = document.querySelector(key === "/" && !byId("log").checkVisibility() ? "#find" : (CONTROLS[key] ?? ":not(*)"));
  if (control instanceof HTMLElement) control.focus();
  else if (/^[1-5]$/.test(key)) go({ show: Object.keys(SHOWS)[Number(key) - 1] });
  else if (["j", "k"].includes(key) || (isInTheList && ["ArrowUp", "ArrowDown", "Home", "End"].includes(key))) move(key);
  else if (key === "t") go({ view: address.view ? "" : "timeline" });
  else if (key === "Escape") go(NOTHING);
  else if (key === "?") showKeys();
  else return;
  event.preventDefault();
}
