// Two windows at once, the filters, and a selection that stays.
const assert = require("node:assert/strict");
const { Window, job, mw } = require("./window.cjs");

module.exports = async (window, { browser }) => {
  const failed = mw("run", "--name", "old failure", "-c", "exit 3");
  for (let count = 0; count < 8; count++) mw("--conversation", `claude-code:6${count}`, "run", "--wait", "true");
  const slow = mw("run", "--grace", "50s", "-c", "trap 'read <gate; exit' TERM; echo up; sleep 300 & wait");
  const quick = mw("run", "sleep", "300");
  await window.go(`job=${slow}&details=open`);
  const second = await Window.open(browser, `job=${quick}&details=open`);
  for (const one of [window, second]) await one.shows("#memory", "iB");
  assert.deepEqual(await Promise.all([window, second].map((one) => one.evaluate(() => document.hidden))), [false, false]);

  await window.click("[data-action=stop]");
  await second.shows(`[data-key=${slow}] .standing`, "stopping");
  await second.click("[data-action=stop]");
  await window.shows(`[data-key=${quick}] .standing`, "stopped by user");
  assert.equal(job(slow).state, "running");
  assert.equal(await second.evaluate(() => document.activeElement.dataset.action), "stop");
  await second.shows("#state", /ended \d\d:/);
  mw("stop", "--now", slow);
  await second.page.close();
  await window.page.bringToFront();

  const starters = await window.page.$$eval("#who option", (all) => all.map((one) => one.textContent));
  assert.equal(new Set(starters).size, 10, starters.join());
  await window.lacks(`[data-job=${failed}]`);
  await window.click("#shows a[href*=failed]");
  await window.click(`[data-job=${failed}]`);
  assert.equal((await window.texts("[data-job]")).length, 1);
  await window.page.reload();
  await window.shows("#state", "exited 3");
  await window.go("");
  await window.type("#find", "old fail");
  await window.press("Enter");
  await window.shows("#title", "old failure in work");
  await window.type("#find", "nothing like it");
  await window.shows("#list", "No job matches");

  await window.go(`job=${failed}`);
  mw("clean");
  const newer = mw("run", "sleep", "300");
  await window.shows(`[data-job=${newer}]`);
  await window.shows("#state", "no such job");
  assert.deepEqual([await window.texts("#title"), await window.texts("[data-action=stop]")], [[failed], []]);
};
