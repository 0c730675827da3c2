// A line of output in its colours. Whatever a job asks for, the text stays readable in light and in dark.

import { element } from "./dom.js";

/** @typedef {number | [number, number, number]} Colour */
/**
 * @typedef {{text: string, foreground?: Colour, background?: Colour, bold?: boolean, dim?: boolean,
 *   italic?: boolean, underline?: boolean, found?: boolean}} Run
 */

/** Text is no lighter than this on the light page, and no darker than the other on the dark one. */
const MOST_LIGHTNESS = 0.44;
const LEAST_LIGHTNESS = 0.8;

/** @param {Run} run */
export function painted(run) {
  if (Object.keys(run).length === 1) return run.text;
  if (run.found) return element("mark", {}, run.text);
  const style = [
    run.foreground === undefined ? run.dim && "color: var(--faint)" : `color: ${readable(run.foreground)}`,
    run.background !== undefined && `background: ${tint(run.background)}`,
    run.bold && "font-weight: bold",
    run.italic && "font-style: italic",
    run.underline && "text-decoration: underline",
  ];
  return element("span", { style: style.filter(Boolean).join(";") }, run.text);
}

/** @param {Colour} colour */
function readable(colour) {
  const own = css(colour);
  if (own.startsWith("var")) return own;
  return `light-dark(${withLightness(own, `min(l, ${MOST_LIGHTNESS})`, 0.14)}, ${withLightness(own, `max(l, ${LEAST_LIGHTNESS})`, 0.12)})`;
}

/**
 * A background keeps its hue, and stays near the page's own lightness.
 * @param {Colour} colour
 */
function tint(colour) {
  return `light-dark(${withLightness(css(colour), "0.95", 0.04)}, ${withLightness(css(colour), "0.27", 0.06)})`;
}

/**
 * @param {string} colour
 * @param {string} lightness
 * @param {number} mostChroma A stronger colour would not fit a screen at that lightness.
 */
function withLightness(colour, lightness, mostChroma) {
  return `oklch(from ${colour} ${lightness} min(c, ${mostChroma}) h)`;
}

/** @param {Colour} colour */
function css(colour) {
  if (Array.isArray(colour)) return `rgb(${colour.join(" ")})`;
  if (colour < 16) return `var(--c${colour % 8})`;
  const cube = [36, 6, 1].map((step) => Math.floor((colour - 16) / step) % 6);
  const parts = cube.map((level) => (colour >= 232 ? 8 + 10 * (colour - 232) : level && 55 + 40 * level));
  return `rgb(${parts.join(" ")})`;
}
