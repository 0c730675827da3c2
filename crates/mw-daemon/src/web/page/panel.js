// The panel of the selected job or workspace: its title, its buttons and forms, and its facts.

/** @import {Card, Port} from "./board.js" */
import { attempt, button } from "./actions.js";
import { NOTHING, address, adjust, link } from "./address.js";
import { post, request } from "./api.js";
import { board, elapsed, reason } from "./board.js";
import { byId, element, inputById, redraw } from "./dom.js";
import { duration, place, plain, ports, size, starter, time } from "./words.js";

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} command
 * @property {string} cwd
 * @property {string} kind
 * @property {string} conversation
 * @property {string | null} stop_reason
 * @property {string | null} schedule
 * @property {string | null} slurm_job_id
 * @property {number | null} pid
 * @property {number | null} peak_memory_bytes
 * @property {number} attempt
 * @property {boolean} sandboxed
 * @property {Port[]} ports
 * @property {string[]} notes
 */

/** @type {Record<string, string>} */
const KEYS = { up: "\u001B[A", down: "\u001B[B", escape: "\u001B", interrupt: "\u0003" };

/** The card for which the facts were last asked. @type {Card | undefined} */
let askedFor;
/** @type {Job | undefined} */
let known;

export function draw() {
  const job = board.jobs.get(address.job);
  if (job && job !== askedFor) void askForFacts(job);
  const facts = known?.id === job?.id ? known : undefined;
  byId("panel").hidden = !address.job && !address.workspace;
  byId("close").setAttribute("href", link(NOTHING));
  byId("title").textContent = address.job ? [address.job, job?.name && plain(job.name), job && `in ${place(job.workspace).name}`].filter(Boolean).join(" ") : `Merged log of ${place(address.workspace).path}`;
  byId("command").textContent = job ? plain(facts?.command ?? job.command) : "";
  byId("command").hidden = byId("details").hidden = !job;
  byId("details").toggleAttribute("open", address.details !== "");
  byId("log").hidden = address.job !== "" && !job && board.hasArrived;
  byId("answer").hidden = !job?.takes_input;
  byId("answer").classList.toggle("needy", job?.need === "input" || job?.need === "secret");
  hideAPassword();
  byId("limit").hidden = !job?.deadline || job.ended_at !== undefined;
  redraw(byId("state"), job ? state(job, facts) : [address.job && board.hasArrived && "There is no such job. It may have been removed."]);
  redraw(byId("job-buttons"), job ? buttons(job) : []);
  redraw(byId("log-buttons"), [
    address.at && address.search && element("a.button", { href: link({ at: "" }) }, "All matches"),
    job && button("download", job.id, "Download"),
  ]);
  redraw(byId("facts"), job && facts ? describe(job, facts) : []);
}

export function listen() {
  const type = /** @param {string} text */ (text) => {
    const secret = inputById("answer-text").type === "password" && text !== KEYS.interrupt;
    return attempt(() => post(`jobs/${address.job}/input`, { text, secret }));
  };
  byId("answer").addEventListener("submit", async (event) => {
    event.preventDefault();
    const [field, key] = [inputById("answer-text"), event.submitter?.dataset.sends];
    const line = field.value;
    if (key) await type(KEYS[key]);
    else if (((await type(`${line}\r`)) || field.type === "password") && field.value.startsWith(line)) field.value = field.value.slice(line.length);
    hideAPassword();
  });
  byId("limit").addEventListener("input", labelTheLimit);
  byId("limit").addEventListener("submit", (event) => {
    event.preventDefault();
    void attempt(() => post(`jobs/${address.job}/limit`, { limit: inputById("limit-text").value }));
  });
  byId("details").addEventListener("toggle", () => adjust({ details: byId("details").hasAttribute("open") ? "open" : "" }));
}

/** What was typed as a password stays one, even if the job has stopped asking for it. */
function hideAPassword() {
  const field = inputById("answer-text");
  if (board.jobs.get(address.job)?.need === "secret") field.type = "password";
  else if (field.value === "") field.type = "text";
}

/** Forgets what was typed for another job. */
export function reset() {
  for (const form of document.querySelectorAll("#panel form")) /** @type {HTMLFormElement} */ (form).reset();
  labelTheLimit();
}

function labelTheLimit() {
  byId("limit-button").textContent = inputById("limit-text").value.trim().startsWith("+") ? "Extend" : "Set";
}

/** @param {Card} job */
async function askForFacts(job) {
  askedFor = job;
  // The stream says so if the daemon is away, and the card alone is enough to go on with.
  const facts = await request(`jobs/${job.id}`).then((reply) => reply.json()).catch(() => {});
  if (askedFor !== job) return;
  known = facts;
  draw();
}

/**
 * @param {Card} job
 * @param {Job | undefined} facts
 */
function state(job, facts) {
  const parts = [
    facts?.stop_reason && `because ${facts.stop_reason}`,
    job.phase === "queued" && reason(job),
    job.started_at && `started ${time(job.started_at)}`,
    job.ended_at && `ended ${time(job.ended_at)}`,
    job.started_at && `${job.ended_at ? "took" : "for"} ${duration(elapsed(job), !job.ended_at)}`,
    job.deadline && !job.ended_at && `time limit at ${time(job.deadline)}`,
  ];
  const notes = facts?.notes.map((note) => element("span.note", {}, plain(note))) ?? [];
  return [element(job.need && !job.ended_at ? "b.needy" : `b.${job.phase}`, {}, job.standing), ...parts.map((part) => part && ` · ${plain(part)}`), ...notes];
}

/** @param {Card} job */
function buttons(job) {
  const isQueued = job.phase === "queued";
  return [
    isQueued && job.queue && button("next", job.id, "Move to front"),
    isQueued && button("start", job.id, "Start now"),
    !isQueued && button("restart", job.id, "Restart"),
    button("stop", job.id, "Stop", { isOff: job.ended_at !== undefined }),
  ];
}

/**
 * @param {Card} job
 * @param {Job} facts
 */
function describe(job, facts) {
  const rows = [
    ["Folder", job.host ? `${job.host}:${facts.cwd}` : facts.cwd],
    ["Kind", `${facts.sandboxed ? "sandboxed " : ""}${facts.kind}`],
    ["Started by", starter(job)],
    ["Conversation", facts.conversation],
    ["Queue", job.queue],
    ["Schedule", facts.schedule],
    ["Attempt", facts.attempt > 1 && facts.attempt],
    ["Slurm job", facts.slurm_job_id],
    ["Pid", facts.pid],
    ["Peak memory", facts.peak_memory_bytes && size(facts.peak_memory_bytes)],
    ...facts.ports.map(({ port, reason: why }) => [`Port ${port}`, why && `not forwarded: ${why}`]),
  ];
  const pairs = rows.flatMap(([name, value]) => (value ? [element("dt", {}, String(name)), element("dd", {}, plain(String(value)))] : []));
  return job.ports ? [...pairs, element("dt", {}, "Ports"), element("dd", {}, ...ports(job.ports))] : pairs;
}
