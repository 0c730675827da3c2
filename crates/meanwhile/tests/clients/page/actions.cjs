// Each action, by the keyboard alone.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { eventually, job, mw } = require("./window.cjs");

module.exports = async (window, { port }) => {
  const use = async (selector) => {
    await window.shows(selector);
    await window.evaluate(() => document.querySelector("#views a").focus());
    await window.tabTo(selector);
    await window.press("Enter");
  };
  const asking = mw("run", "--tty", "--limit", "1h", "bash", "-c", 'read -p "Name? " name; read -sp "Password? " word; echo; echo "$name has ${#word}"; sleep 300');
  await window.go("");
  await window.shows(".needs", "waits for an answer");
  assert.match(await window.page.title(), /1 needs you/);
  await window.evaluate(() => document.activeElement.blur());
  await window.press("j");
  await window.shows("#lines", "Name?");
  await window.press("i", ..."<b>$x", "Enter");
  await window.shows("#answer-text[type=password]");
  await window.press(..."secret", "Enter");
  await window.shows("#lines", "<b>$x has 6");

  const before = Date.parse(job(asking).deadline);
  await use("#limit button");
  await eventually("the new limit", () => Math.round((Date.parse(job(asking).deadline) - before) / 60_000) === 30);
  await window.type("#limit-text", "soon");
  await window.press("Enter");
  await window.shows("#failure", "expected a limit");

  await use("[data-action=restart]");
  await window.shows("#question", `Restart ${asking}?`);
  await window.tabTo("[value=yes]");
  await window.press("Enter");
  await window.shows("#title", `j${Number(asking.slice(1)) + 1}`);

  // A password is not sent to a prompt that has taken the place of its own.
  const twice = mw("run", "--tty", "bash", "-c", "read -sp Password? word; read -p Name? name; sleep 300");
  await window.go(`job=${twice}`);
  await window.type("#answer-text[type=password]", "hunter2");
  mw("send", twice, "from elsewhere");
  await window.shows("#lines", "Name?");
  await window.shows(".needs", "waits for an answer");
  await window.press("Enter");
  await window.shows("#failure");
  assert(!mw("logs", twice).includes("hunter2"));

  const [, second, third] = [1, 2, 3].map(() => mw("run", "--queue", "db", "sleep", "300"));
  await window.shows(`[data-key=${third}] .reason`, "2nd in db");
  await use(`[data-job=${third}]`);
  await use("[data-action=next]");
  await window.shows(`[data-key=${second}] .reason`, "2nd in db");
  await use("[data-action=pause]");
  await window.shows(`[data-key=${third}] .reason`, "1st in db, which is paused");
  await window.shows("[data-action=unpause]:focus:not([aria-disabled])");
  await window.press("Enter");
  await window.lacks(".paused");

  const web = `[services.web]\nrun = "echo serving; exec python3 -m http.server --bind 127.0.0.1 $PORT"\nport = ${port}\n`;
  fs.writeFileSync("work/meanwhile.toml", web);
  mw("run", "--wait", "true");
  await window.shows(".entry", "web down");
  await use("[data-action=up]");
  await window.shows(".entry", `web ready:${port}`);
  await use(".workspace > header a");
  await window.shows("#lines .timed", /\d\d:\d\d:\d\d web serving/);
  await window.shows(`[data-job=${mw("run", "--name", "late", "echo", "hello")}]`);
  await window.shows("#lines .timed", "late hello");
  await use("[data-action=down]");
  await window.tabTo("[value=yes]");
  await window.press("Enter");
  await window.shows(".entry", "web down");
};
