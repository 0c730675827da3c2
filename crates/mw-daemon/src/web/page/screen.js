// The box that a log scrolls in. It follows the end until the user scrolls up, whatever else moves or resizes it.

import { byId } from "./dom.js";

/**
 * @typedef {object} Source What fills the box.
 * @property {() => boolean} isCaughtUp Whether its last line is the log's last, or nearly.
 * @property {() => void} onScroll
 * @property {() => void} toStart
 * @property {() => void} toEnd
 */

const SLACK_PIXELS = 4;

const box = byId("output");
export const lines = byId("lines");

let follows = true;
let lastTop = 0;
/** @type {Source | undefined} */
let source;

/**
 * Empties the box for another source.
 * @param {Source | undefined} next
 */
export function attach(next) {
  source = next;
  lines.replaceChildren();
  remark("");
  follow(true);
}

export const isFollowing = () => follows;
export const isNearTheTop = () => box.scrollTop < box.clientHeight;
export const isNearTheBottom = () => below() < box.clientHeight;

/** @param {boolean} isOn */
export function follow(isOn) {
  follows = isOn;
  byId("follow").hidden = follows;
  settle();
}

/**
 * Changes the lines, and keeps in their place those that are seen.
 * @param {() => void} change
 */
export function keepingPlace(change) {
  const top = box.scrollTop;
  const anchor = follows ? undefined : [...lines.children].find((line) => line instanceof HTMLElement && line.offsetTop >= top);
  const before = anchor?.getBoundingClientRect().top ?? 0;
  change();
  if (anchor?.isConnected) box.scrollTop += anchor.getBoundingClientRect().top - before;
  settle();
}

/** @param {Element | null} line */
export function centre(line) {
  if (line instanceof HTMLElement) box.scrollTop = line.offsetTop - box.clientHeight / 2;
  settle();
}

/** @param {string} text What stands under the lines. */
export function remark(text) {
  byId("output-remark").textContent = text;
}

/** A full-screen program draws over its lines, so there is no end to follow. */
function isAScreen() {
  return lines.querySelector(":scope > .row:first-child") !== null;
}

function below() {
  return box.scrollHeight - box.scrollTop - box.clientHeight;
}

function settle() {
  if (follows && !isAScreen()) box.scrollTop = box.scrollHeight;
  lastTop = box.scrollTop;
}

box.addEventListener("scroll", () => {
  const [hasGoneUp, hasGoneDown] = [box.scrollTop < lastTop, box.scrollTop > lastTop];
  if (below() >= SLACK_PIXELS) follows &&= !hasGoneUp || isAScreen();
  else follows ||= hasGoneDown && source?.isCaughtUp() === true;
  follow(follows);
  source?.onScroll();
});
box.addEventListener("keydown", (event) => {
  const jump = { Home: source?.toStart, End: source?.toEnd }[event.key];
  if (!jump) return;
  event.preventDefault();
  jump();
});
byId("follow").addEventListener("click", () => {
  source?.toEnd();
  box.focus();
});
byId("to-start").addEventListener("click", () => source?.toStart());
new ResizeObserver(settle).observe(box);
