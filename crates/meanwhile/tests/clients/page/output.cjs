// A job's output stays text, is followed over a restart, and is out of reach for a page that a job serves.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { job, mw, openGate } = require("./window.cjs");

const HTML = "<img src=x onerror=alert(1)><script>alert(2)</script>";

module.exports = async (window, { browser, port }) => {
  const escapes = String.raw`\e[31mred\e[0m\e]0;title\a\e[8m seen`;
  const id = mw("run", "-c", `seq 300; printf '${HTML}${escapes}\n'; for s in two three; do read <gate; echo $s; sleep .2; done; sleep 300`);
  await window.click(`[data-job=${id}]`);
  await window.shows("#lines", `${HTML}red seen`);
  await window.shows("#command", HTML);
  assert.equal(await window.evaluate(() => document.querySelectorAll("body img, body script").length), 0);
  await window.click("#details summary");
  await window.shows("#memory", "iB");
  await window.hasInSight('[data-number="301"]');
  openGate();
  await window.hasInSight('[data-number="302"]');

  mw("daemon", "stop", "--keep-jobs");
  await window.shows(".stale #trouble", "Reconnecting");
  openGate();
  mw("status");
  await window.hasInSight('[data-number="303"]');
  const lines = await window.texts("#lines .line");
  assert.deepEqual([lines.length, lines.slice(-2)], [303, ["two", "three"]]);
  await window.lacks(".stale");

  // It gets nowhere, even with the token.
  fs.writeFileSync("work/index.html", "<p>a job's page</p>");
  mw("run", "--service", "--ready-port", port, "python3", "-m", "http.server", "--bind", "127.0.0.1", port);
  await window.shows(`a.port[href="http://localhost:${port}/"][rel~=noopener]`);
  const other = await browser.newPage({ type: "window" });
  await other.goto(`http://localhost:${port}/`);
  const outcomes = await other.evaluate(
    async ({ url, token }, stop) => {
      const headers = { Authorization: `Bearer ${token}` };
      const read = (path, options) => fetch(url + path, options).then((reply) => reply.text()).catch(() => "");
      return [
        await read("api/jobs", {}),
        await read("api/jobs", { headers }),
        await read(stop, { method: "POST", headers }),
        await read(stop, { method: "POST", mode: "no-cors" }),
      ];
    },
    JSON.parse(mw("web", "--json")),
    `api/jobs/${id}/stop`,
  );
  assert.deepEqual([outcomes, job(id).state], [["", "", "", ""], "running"]);
  await other.close();
  await window.page.bringToFront();
};
