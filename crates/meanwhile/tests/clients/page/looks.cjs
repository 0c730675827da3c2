// Each view passes the accessibility check in light and dark, wide and narrow, whatever colours a job asks for.
const assert = require("node:assert/strict");
const axe = require("axe-core");
const { mw } = require("./window.cjs");

const COLOURS = String.raw`for c in $(seq 0 15) 16 21 46 51 196 201 226 231 232 244 255; do
  printf '\e[38;5;%smfore \e[48;5;%smsame\e[0;48;5;%sm back \e[2mdim\e[0m ' $c $c $c; done; printf '\nGo? '; read answer`;

module.exports = async (window) => {
  mw("up");
  const flaky = mw("run", "--retry", "1", "--retry-delay", "1s", "-c", "echo failing; false");
  const colourful = mw("run", "--tty", "--name", "a-name-that-is-far-too-long-for-a-phone-to-show-in-one-row", "-c", COLOURS);
  for (const _ of [1, 2]) mw("run", "--queue", "db", "sleep", "300");
  await window.go("");
  await window.shows(`[data-key=${flaky}]`, "exited 1");
  await window.evaluate(`${axe.source}; undefined`);
  const { workspace } = JSON.parse(mw("show", flaky, "--json"));
  const views = [
    ["", ".needs", "waits for an answer"],
    [`job=${colourful}`, "#lines", "Go?"],
    [`job=${flaky}&search=fail&details=open`, "#log-summary", "match"],
    [`workspace=${workspace}`, "#lines", "failing"],
    ["view=timeline", `.bar[data-job=${flaky}]`, "ran 2 times"],
  ];
  for (const [width, scheme] of [[1300, "light"], [1300, "dark"], [360, "light"]]) {
    await window.page.setViewport({ width, height: 800 });
    await window.evaluate((chosen) => (document.documentElement.style.colorScheme = chosen), scheme);
    for (const [address, selector, text] of views) {
      await window.go(address);
      await window.shows(selector, text);
      const { violations } = await window.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"] }));
      const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
      assert.deepEqual(found, [], `${address} at ${width} in ${scheme}`);
      assert(await window.evaluate(() => [...document.querySelectorAll("html, #main, #panel")].every((box) => box.scrollWidth <= box.clientWidth)), address);
    }
  }
  assert.equal((await window.texts(`.bar[data-job=${flaky}] .attempt.failed`)).length, 2);

  await window.go("");
  await window.shows(`[data-key=${flaky}] .standing`, /exited 1 · \d/);
  await window.click(`[data-job=${colourful}]`);
  await window.shows("[data-action=stop]");
  const [restart, stop] = await window.page.$$eval("#job-buttons button", (all) => all.map((one) => one.getBoundingClientRect().toJSON()));
  assert(stop.height >= 44 && stop.left - restart.right >= 24, JSON.stringify([restart, stop]));
  await window.page.setViewport({ width: 1300, height: 800 });
};
