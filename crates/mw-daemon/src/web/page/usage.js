// The selected job's processes, CPU and memory. They are measured only while its details are open.

import { byId, element } from "./dom.js";
import { plain, size } from "./words.js";

/** @typedef {{pid: number, parent: number, command: string}} Process */
/** @typedef {{cpu_percent: number, memory_bytes: number, processes: Process[], is_last: boolean}} Usage */

const SAMPLES = 60;
const HEIGHT = 20;

/** @type {Usage[]} */
let samples = [];

export function clear() {
  samples = [];
  byId("usage").hidden = true;
}

/** @param {Usage} usage */
export function add(usage) {
  samples = [...samples.slice(1 - SAMPLES), usage];
  byId("usage").hidden = usage.is_last;
  plot("cpu", `${usage.cpu_percent}%`, samples.map((sample) => sample.cpu_percent), 100);
  plot("memory", size(usage.memory_bytes), samples.map((sample) => sample.memory_bytes), 1.5 * usage.memory_bytes);
  const roots = usage.processes.filter(({ parent }) => !usage.processes.some(({ pid }) => pid === parent));
  byId("processes").replaceChildren(...roots.flatMap((root) => tree(root, usage.processes, "")));
}

/**
 * @param {string} name
 * @param {string} label
 * @param {number[]} values
 * @param {number} leastTop
 */
function plot(name, label, values, leastTop) {
  const [top, first] = [Math.max(leastTop, 1, ...values), SAMPLES - values.length];
  const points = values.map((value, index) => `${first + index} ${HEIGHT - (value / top) * (HEIGHT - 1)}`);
  byId(name).textContent = label;
  byId(`${name}-plot`).setAttribute("d", `M${first} ${HEIGHT} L${points.join(" L")} h1 V${HEIGHT}`);
}

/**
 * @param {Process} root
 * @param {Process[]} all
 * @param {string} indent
 * @returns {HTMLElement[]}
 */
function tree({ pid, command }, all, indent) {
  const own = element("li", { title: plain(command) }, element("span.faint", {}, `${pid} `), indent + plain(command));
  return [own, ...all.filter(({ parent }) => parent === pid).flatMap((child) => tree(child, all, `${indent} `))];
}
