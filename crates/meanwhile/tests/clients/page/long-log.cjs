// All of a long log can be searched, reached and downloaded, and reading it skips no line.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { eventually, job, mw, openGate } = require("./window.cjs");

module.exports = async (window) => {
  const long = mw("run", "-c", "seq -f 'line %g.' 30000");
  mw("wait", long);
  await window.go(`job=${long}`);
  await window.hasInSight('[data-number="30000"]');
  await window.type("#search", "LINE 1234.");
  await window.shows("#log-summary", "1 line matches");
  assert.deepEqual(await window.numbers(), [1231, 1232, 1233, 1234, 1235, 1236, 1237]);
  await window.click("a.line");
  await window.shows('[data-number="1000"]', "line 1000.");
  await window.hasInSight('.chosen[data-number="1234"]');
  await window.page.reload();
  await window.hasInSight('.chosen[data-number="1234"]');
  await window.press("l", "Home");
  await window.hasInSight('[data-number="1"]');
  await window.press("End");
  await window.hasInSight('[data-number="30000"]');

  await window.click("[data-action=download]");
  const [saved, whole] = [`work/${long}.log`, fs.readFileSync(job(long).log)];
  await eventually("the download", () => fs.existsSync(saved) && fs.readFileSync(saved).equals(whole));

  const cut = mw("run", "-c", "seq -f 'line %0100g.' 200000");
  mw("wait", cut);
  await window.click(`[data-job=${cut}]`);
  await window.shows("#title", cut);
  assert.equal(await window.page.$eval("#search", (field) => field.value), "");
  await window.type("#search", "050000.");
  await window.shows("#log-summary", /No line matches. [\d.]+ MiB of the output are no longer in the log, and were not searched/);

  // It holds still while it is scrolled up, and then goes on from there.
  const fast = mw("run", "-c", "seq 200; read <gate; seq 201 3000; sleep 300");
  await window.click(`[data-job=${fast}]`);
  await window.hasInSight('[data-number="200"]');
  await window.page.setViewport({ width: 1000, height: 500 });
  await window.hasInSight('[data-number="200"]');
  await window.scrollLogBy(-2000);
  await window.shows("#follow");
  openGate();
  mw("wait", fast, "--line", "^3000$");
  await window.shows("#follow");
  // An event that comes after the output shows that the page has heard of that.
  await window.shows(`[data-job=${mw("run", "true")}]`);
  const seen = new Set();
  await eventually("the last line", async () => {
    await window.scrollLogBy(5000);
    for (const number of await window.numbers()) seen.add(number);
    return seen.has(3000);
  });
  assert.equal(seen.size, 3000);
  await window.page.setViewport({ width: 1300, height: 800 });
};
