// What the buttons do. Each button names its own target, so a change of the list cannot turn it on another.

import { NOTHING, address, go } from "./address.js";
import { explain, post, request } from "./api.js";
import { byId, element } from "./dom.js";
import { place, plain } from "./words.js";

/**
 * @typedef {object} Action
 * @property {(target: string) => Promise<unknown>} run
 * @property {(target: string) => string | false} [question] What is asked first.
 */

/** @type {Record<string, Action>} */
const ACTIONS = {
  // A finger slips more easily than a mouse.
  stop: { run: (job) => post(`jobs/${job}/stop`), question: (job) => matchMedia("(pointer: coarse)").matches && `Stop ${job}?` },
  restart: { run: restart, question: (job) => `Restart ${job}? It is stopped first if it runs.` },
  start: { run: (job) => post(`jobs/${job}/start`) },
  next: { run: (job) => post(`jobs/${job}/next`) },
  download: { run: download },
  pause: { run: (queue) => post(`queues/${encodeURIComponent(queue)}/pause`) },
  unpause: { run: (queue) => post(`queues/${encodeURIComponent(queue)}/unpause`) },
  up: { run: (workspace) => post("stack/up", { workspace }) },
  down: { run: (workspace) => post("stack/down", { workspace }), question: (workspace) => `Take down the stack in ${place(workspace).path}?` },
};

/** The actions that are under way, each with its target. @type {Set<string>} */
const busy = new Set();

/**
 * A button that cannot be used stays focusable, so that the keyboard keeps its place.
 * @param {string} action
 * @param {string} target
 * @param {string} label
 * @param {{isOff?: boolean, name?: string, key?: string}} options `name` is for a screen reader.
 */
export function button(action, target, label, { isOff = false, name, key = action } = {}) {
  const isBusy = busy.has(`${action} ${target}`);
  const attributes = { "data-key": key, "data-action": action, "data-target": target, "aria-label": name };
  return element("button", { ...attributes, "aria-disabled": (isOff || isBusy) && "true" }, isBusy ? `${label}…` : label);
}

/**
 * Does some work, and shows its failure. Returns whether it has succeeded.
 * @param {() => Promise<unknown>} work
 */
export async function attempt(work) {
  byId("failure").hidden = true;
  try {
    await work();
    return true;
  } catch (error) {
    byId("failure-text").textContent = plain(explain(error));
    byId("failure").hidden = false;
    return false;
  }
}

/** @param {() => void} onChange Is called when an action begins or ends. */
export function listen(onChange) {
  byId("dismiss").addEventListener("click", () => (byId("failure").hidden = true));
  document.addEventListener("click", async (event) => {
    const pressed = event.target instanceof Element && event.target.closest("[data-action]");
    // The second half of a double click may land on the button that has replaced the first.
    if (!(pressed instanceof HTMLElement) || pressed.ariaDisabled || event.detail > 1) return;
    const { action = "", target = "" } = pressed.dataset;
    const question = ACTIONS[action].question?.(target);
    if (question && !(await confirmed(question))) return;
    busy.add(`${action} ${target}`);
    onChange();
    await attempt(() => ACTIONS[action].run(target));
    busy.delete(`${action} ${target}`);
    onChange();
  });
}

/**
 * @param {string} question
 * @returns {Promise<boolean>}
 */
function confirmed(question) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  byId("question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

/** @param {string} job */
async function restart(job) {
  const { id } = await post(`jobs/${job}/restart`);
  if (address.job === job) go({ ...NOTHING, job: id });
}

/**
 * A plain link could not send the token.
 * @param {string} job
 */
async function download(job) {
  const href = URL.createObjectURL(await (await request(`jobs/${job}/log`)).blob());
  element("a", { href, download: `${job}.log` }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}
