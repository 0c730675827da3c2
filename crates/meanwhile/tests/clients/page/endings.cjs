// A page that is switched off says so, and a new token brings it back.
const assert = require("node:assert/strict");
const { mw } = require("./window.cjs");

module.exports = async (window) => {
  const id = mw("run", "sleep", "300");
  await window.go(`job=${id}`);
  await window.shows("#state", "running");
  const { port } = new URL(mw("web"));
  mw("web", "--stop");
  await window.shows(".stale #trouble", "This page was switched off");
  assert.match(await window.page.title(), /offline/);
  await window.click("[data-action=stop]");
  await window.shows("#failure", "does not answer");

  await window.go(new URL(mw("web", "--port", port)).hash);
  await window.lacks(".stale");
  await window.shows(`[data-key=${id}]`, "running");
};
