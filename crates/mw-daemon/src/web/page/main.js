// Ties the parts of the page together: which job is selected, and what the buttons do.

/** @import {Job} from "./api.js" */
import { Refusal, Stream, request } from "./api.js";
import * as output from "./output.js";
import * as table from "./table.js";
import * as usage from "./usage.js";
import { byId, element, plain, ports, standing, started } from "./words.js";

const TYPING_PAUSE_MS = 150;

const search = /** @type {HTMLInputElement} */ (byId("search"));
let selected = "";
let typing = 0;
/** The jobs that are being stopped or restarted. @type {Set<string>} */
const busy = new Set();

/** @param {string} trouble */
function report(trouble) {
  byId("trouble").textContent = trouble;
}

/** @param {string} id */
function select(id) {
  selected = id;
  table.mark(id);
  if (id) output.show(id, search.value, report);
  else output.close();
  usage.show(table.find(id)?.ended_at ? undefined : id);
  describe();
}

function describe() {
  const job = table.find(selected);
  if (!job) return;
  byId("title").textContent = `${job.id}  ${plain(job.command)}`;
  byId("stop").toggleAttribute("disabled", job.ended_at !== null || busy.has(job.id));
  byId("restart").toggleAttribute("disabled", busy.has(job.id));
  const facts = [
    ["State", standing(job) + (job.stop_reason ? `, because ${job.stop_reason}` : "")],
    ...[["Waits", job.waiting_for], ["Queue", job.queue], ["Schedule", job.schedule]].flatMap(([name, value]) => (name && value ? [[name, value]] : [])),
    ["Kind", `${job.sandboxed ? "sandboxed " : ""}${job.kind}`],
    ["Folder", job.host ? `${job.host}:${job.cwd}` : job.cwd],
    ["Started", started(job)],
    ["Conversation", job.conversation],
    ...job.ports.filter(({ reason }) => reason).map(({ port, reason }) => [`Port ${port}`, `not forwarded: ${reason}`]),
    ...job.notes.map((note) => ["Note", note]),
  ];
  byId("facts").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", plain(value))]));
  const links = ports(job).flatMap((link) => [link, " "]);
  if (links.length > 0) byId("facts").append(element("dt", "", "Ports"), element("dd", "", ...links));
}

/** @param {{is_whole: boolean, jobs: Job[], removed: string[], left_out: number, is_last?: boolean}} changes */
function onChanges(changes) {
  table.apply(changes);
  const jobs = table.ordered();
  const [running, queued] = ["running", "queued"].map((state) => jobs.filter((job) => job.state === state).length);
  if (changes.is_whole) leftOut = changes.left_out;
  byId("count").textContent = `${running} running, ${queued ? `${queued} queued, ` : ""}${jobs.length - running - queued} ended${leftOut ? `, ${leftOut} older not listed` : ""}`;
  document.title = running ? `(${running}) meanwhile` : "meanwhile";
  byId("main").hidden = jobs.length === 0;
  byId("empty").hidden = jobs.length > 0;
  if (table.find(selected)) describe();
  else select(jobs[0]?.id ?? "");
}

/** @param {"stop" | "restart"} action */
async function act(action) {
  const id = selected;
  busy.add(id);
  describe();
  try {
    /** @type {Job} */
    const job = await (await request(`jobs/${id}/${action}`, { method: "POST" })).json();
    if (action === "stop") return;
    // The event that announces it may not be here yet.
    if (!table.find(job.id)) table.apply({ is_whole: false, jobs: [job], removed: [] });
    select(job.id);
  } catch (error) {
    report(error instanceof Refusal ? error.message : "The daemon does not answer.");
  } finally {
    busy.delete(id);
    describe();
  }
}

let leftOut = 0;
const changes = new Stream("events", onChanges, report);

// A browser has only six connections to a server for all its tabs, so a hidden tab lets go of its own.
function review() {
  changes.run(!document.hidden);
  output.review();
  usage.review();
}

byId("rows").addEventListener("click", ({ target }) => {
  const row = target instanceof Element && !target.closest("a") && target.closest("tr");
  if (row && row.id !== selected) select(row.id);
});
byId("rows").addEventListener("keydown", (event) => {
  const row = byId(selected);
  const next = { ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  select(next.id);
  byId(next.id).focus();
});
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = window.setTimeout(() => output.show(selected, search.value, report), TYPING_PAUSE_MS);
});
byId("refresh").addEventListener("click", () => select(selected));
// The second half of a double click may come after the reply, and would restart the new job.
byId("restart").addEventListener("click", ({ detail }) => detail < 2 && act("restart"));
byId("stop").addEventListener("click", () => act("stop"));
document.addEventListener("visibilitychange", review);
// `mw web` may bring a new token to a tab that is open.
window.addEventListener("hashchange", () => location.reload());
setInterval(table.tick, 1000);
review();
