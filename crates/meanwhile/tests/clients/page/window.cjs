// One browser window with the page in it, and the command line beside it.
const { execFileSync } = require("node:child_process");

const PATIENCE_MS = 60_000;
/** Script errors, alerts and requests to other servers, from all windows. */
const faults = [];

const mw = (...args) => execFileSync("mw", args, { cwd: "work", encoding: "utf8", stdio: "pipe" }).trim();
const job = (id) => JSON.parse(mw("show", id, "--json"));
const openGate = () => execFileSync("timeout", ["60", "sh", "-c", "echo >work/gate"]);

async function eventually(what, check) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await check()); ) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
}

class Window {
  static async open(browser, address = "") {
    const page = await browser.newPage({ type: "window" });
    const url = mw("web");
    page.on("pageerror", (error) => faults.push(error)).on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("request", (request) => /^(data:|blob:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()));
    await page.setViewport({ width: 1300, height: 800 });
    await page.goto(`${url}&${address}`);
    return Object.assign(new Window(), { page });
  }

  evaluate(...args) {
    return this.page.evaluate(...args);
  }

  /** The texts of the visible elements that match. */
  texts(selector) {
    return this.evaluate((wanted) => [...document.querySelectorAll(wanted)].filter((one) => one.checkVisibility()).map((one) => one.textContent), selector);
  }

  async shows(selector, text = "") {
    const has = (seen) => (text instanceof RegExp ? text.test(seen) : seen.includes(text));
    await eventually(`${text} in ${selector}`, async () => (await this.texts(selector)).some(has)).catch(async (error) => {
      throw new Error(`${error.message}, with: ${(await this.evaluate(() => document.body.innerText)).slice(0, 3000)}`);
    });
  }

  lacks(selector) {
    return eventually(`${selector} to go`, async () => (await this.texts(selector)).length === 0);
  }

  async click(selector) {
    await this.shows(selector);
    await this.page.locator(selector).click();
  }

  async type(selector, text) {
    await this.shows(selector);
    await this.page.$eval(selector, (field) => [field.focus(), field.select()]);
    await this.press("Backspace");
    await this.page.keyboard.type(text);
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** Presses Tab until the focus is on what matches. */
  async tabTo(selector) {
    for (let count = 0; !(await this.evaluate((wanted) => document.activeElement.matches(wanted), selector)); count++) {
      if (count > 80) throw new Error(`Tab does not reach ${selector}`);
      await this.press("Tab");
    }
  }

  go(address) {
    return this.evaluate((hash) => (location.hash = hash), address);
  }

  /** The numbers of the log's lines that are in the page. */
  numbers() {
    return this.evaluate(() => [...document.querySelectorAll("#lines .line")].map((line) => Number(line.dataset.number)));
  }

  scrollLogBy(pixels) {
    return this.page.$eval("#output", (output, by) => output.scrollBy(0, by), pixels);
  }

  /** Waits until the line that matches is inside the log's box. */
  hasInSight(selector) {
    const isInSight = (wanted) => {
      const [line, box] = [wanted, "#output"].map((one) => document.querySelector(one)?.getBoundingClientRect());
      return line?.height > 0 && line.top >= box.top - 1 && line.bottom <= box.bottom + 1;
    };
    return eventually(`${selector} to be in sight`, () => this.evaluate(isInSight, selector));
  }
}

module.exports = { Window, eventually, faults, job, mw, openGate };
