// Uses the web page in a headless browser. The arguments are `chrome` or `firefox`, that program, and a free port.
const assert = require("node:assert/strict");
const path = require("node:path");
const puppeteer = require("puppeteer-core");
const { Window, faults, mw } = require("./window.cjs");

const [kind, executablePath, port] = process.argv.slice(2);
const SCENES = ["output", "long-log", "windows", "actions", "looks", "endings"];

async function main(browser) {
  const window = await Window.open(browser);
  await window.shows(".empty", "mw run");
  assert(!(await window.evaluate(() => location.href)).includes("token"));
  for (const scene of SCENES) {
    await require(`./${scene}.cjs`)(window, { browser, port });
    assert.deepEqual(faults, [], scene);
    mw("stop", "--all");
    mw("clean");
  }
  console.log("ok");
}

const downloads = path.resolve("work");
const options = {
  chrome: {
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])],
    downloadBehavior: { policy: "allow", downloadPath: downloads },
  },
  firefox: {
    extraPrefsFirefox: {
      "network.dns.disabled": true,
      "browser.download.folderList": 2,
      "browser.download.dir": downloads,
      // That panel would take the next Enter.
      "browser.download.alwaysOpenPanel": false,
    },
  },
};
puppeteer.launch({ browser: kind, executablePath, ...options[kind] }).then((browser) => main(browser).finally(() => browser.close()));
