// The daemon's API. EventSource cannot send a token, so events are read with fetch.

const FIRST_RETRY_MS = 200;
const LAST_RETRY_MS = 3000;
const PATIENCE_MS = 1000;

// A browser opens six connections to a server for all its tabs, and makes a seventh request wait. So whatever
// holds one for long takes one of five locks that all tabs share, and streams always leave one of those for actions.
const FOR_A_HIDDEN_TAB = [0];
const FOR_A_STREAM = [1, 2, 3, 0];
const FOR_AN_ACTION = [4, ...FOR_A_STREAM];

/** There is an answer, and it is no. */
export class Refusal extends Error {
  /** The server is busy, so the same request may work later. */
  isPassing = false;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "The daemon does not answer.";
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean>} query
 * @param {{method?: string, body?: string, signal?: AbortSignal, headers?: Record<string, string>}} options
 */
export async function request(path, query = {}, options = {}) {
  const headers = { ...options.headers, Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const fields = Object.entries(query).filter(([, value]) => value !== "" && value !== false);
  const search = new URLSearchParams(fields.map(([name, value]) => [name, String(value)]));
  const response = await fetch(`/api/${path}?${search}`, { ...options, headers });
  if (response.status === 401) throw new Refusal("This tab has no valid token. Open the page with `mw web`.");
  if (response.ok) return response;
  const { error, hint } = await response.json();
  throw Object.assign(new Refusal(hint ? `${error}; ${hint}` : error), { isPassing: response.status >= 500 });
}

/**
 * Does something now, or not at all.
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<{id?: string}>}
 */
export async function post(path, body) {
  const release = await takeConnection(FOR_AN_ACTION, AbortSignal.timeout(PATIENCE_MS)).catch(() => {
    throw new Refusal("Nothing was done, since earlier actions are still under way. Try again when they have ended.");
  });
  try {
    const options = { method: "POST", body: body && JSON.stringify(body), headers: { "Content-Type": "application/json" } };
    return await (await request(path, {}, options)).json();
  } finally {
    release();
  }
}

/**
 * @typedef {object} Listener
 * @property {() => Record<string, string | boolean>} query Is asked at each connection.
 * @property {(name: string, data: any) => void} onEvent
 * @property {(trouble: string) => void} onTrouble Gets an empty text once the trouble is over.
 */

/** The page's one stream of events. It resumes where it left off. */
export class Stream {
  #lastId = "";
  #running = new AbortController();

  /** @param {Listener} listener */
  constructor(listener) {
    this.listener = listener;
  }

  /** Connects anew, with the query as it is now. */
  open() {
    this.#running.abort();
    this.#running = new AbortController();
    void this.#follow(this.#running.signal);
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    const { query, onTrouble } = this.listener;
    const crowded = setTimeout(onTrouble, PATIENCE_MS, "Too many windows show this page. It goes on when you close one.");
    const release = await takeConnection(document.hidden ? FOR_A_HIDDEN_TAB : FOR_A_STREAM, signal).catch(() => {});
    clearTimeout(crowded);
    for (let pause = FIRST_RETRY_MS; !signal.aborted; pause = Math.min(2 * pause, LAST_RETRY_MS)) {
      try {
        /** @type {Record<string, string>} */
        const headers = this.#lastId ? { "Last-Event-ID": this.#lastId } : {};
        const response = await request("dashboard", query(), { signal, headers });
        onTrouble("");
        pause = FIRST_RETRY_MS;
        await this.#read(response, signal);
      } catch (error) {
        if (signal.aborted) break;
        onTrouble(error instanceof Refusal ? error.message : "The daemon is away, or the page was switched off. Reconnecting…");
        if (error instanceof Refusal && !error.isPassing) break;
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    release?.();
  }

  /**
   * @param {Response} response
   * @param {AbortSignal} signal
   */
  async #read(response, signal) {
    let pending = "";
    for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
      pending += text;
      // The first event has every job, and comes in many pieces.
      if (!text.includes("\n")) continue;
      const events = pending.split("\n\n");
      pending = events.pop() ?? "";
      for (const event of events) {
        if (signal.aborted) return;
        const fields = Object.fromEntries(event.split("\n").map((line) => line.split(/: ?(.*)/s, 2)));
        const data = JSON.parse(fields.data);
        if (fields.event === "off") throw new Refusal("This page was switched off. `mw web` switches it on again.");
        if (fields.event === "error") throw new Refusal(`${data.error}. Reload the page to go on.`);
        this.#lastId = fields.id ?? this.#lastId;
        this.listener.onEvent(fields.event, data);
      }
    }
  }
}

/**
 * Waits for the first of these locks. The result gives it back.
 * @param {number[]} locks
 * @param {AbortSignal} signal
 * @returns {Promise<() => void>}
 */
function takeConnection(locks, signal) {
  const taken = new AbortController();
  const either = AbortSignal.any([signal, taken.signal]);
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", reject);
    /** @returns {Promise<void> | undefined} */
    const hold = () => {
      if (either.aborted) return undefined;
      taken.abort();
      return new Promise((release) => resolve(release));
    };
    // The requests that lose are aborted, which is no failure.
    for (const lock of locks) navigator.locks.request(`connection ${lock}`, { signal: either }, hold).catch(() => {});
  });
}
