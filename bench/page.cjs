// Times the web page, and prints the median seconds of each step. The arguments are Chromium, the page's address and a job with a long log.
const puppeteer = require("puppeteer-core");

const [executablePath, url, job] = process.argv.slice(2);
const ROUNDS = 5;

/** Each step's address, and what shows that it is done. */
const STEPS = [
  ["opening", "", "[data-job]"],
  ["a filter", "find=j5000", '.workspace:not(:has(.more)) [data-job="j5000"]'],
  ["the log", `job=${job}`, "#lines .line"],
  ["a search", `job=${job}&search=199999`, "#lines mark"],
  ["the timeline", "view=timeline", ".bar"],
];

/** @param {import("puppeteer-core").Browser} browser */
async function measure(browser) {
  /** @type {Record<string, number[]>} */
  const times = {};
  for (let round = 0; round < ROUNDS; round++) {
    const page = await browser.newPage();
    await page.setViewport({ width: 1400, height: 900 });
    for (const [step, address, done] of STEPS) {
      const start = performance.now();
      await (address ? page.evaluate((hash) => (location.hash = hash), address) : page.goto(url));
      await page.waitForSelector(done, { visible: true });
      (times[step] ??= []).push((performance.now() - start) / 1000);
    }
    if (round === ROUNDS - 1) times.rest = [await atRest(page)];
    await page.close();
  }
  return Object.fromEntries(Object.entries(times).map(([step, all]) => [step, all.toSorted((a, b) => a - b)[all.length >> 1]]));
}

/** @param {import("puppeteer-core").Page} page */
async function atRest(page) {
  /** @param {number} seconds */
  const workAfter = async (seconds) => {
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    const { ScriptDuration = 0, LayoutDuration = 0 } = await page.metrics();
    return ScriptDuration + LayoutDuration;
  };
  await page.evaluate((hash) => (location.hash = hash), `job=${job}`);
  const before = await workAfter(3);
  return (await workAfter(10)) - before;
}

const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])];
void puppeteer.launch({ executablePath, args }).then((browser) =>
  measure(browser)
    .then((seconds) => console.log(JSON.stringify(seconds)))
    .finally(() => browser.close()),
);
