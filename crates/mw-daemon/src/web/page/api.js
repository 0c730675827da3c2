// The daemon's API. The token comes once, in the address's fragment, and stays in this tab.

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string | null} name
 * @property {string} command
 * @property {string} cwd
 * @property {string | null} host
 * @property {string} kind
 * @property {"queued" | "running" | "exited" | "stopped" | "failed" | "unknown"} state
 * @property {number | null} exit_code
 * @property {number | null} signal
 * @property {string | null} stopped_by
 * @property {string | null} stop_reason
 * @property {number | null} pid
 * @property {string | null} started_at
 * @property {string | null} waiting_for
 * @property {string | null} queue
 * @property {string | null} schedule
 * @property {boolean} paused
 * @property {boolean} stalled
 * @property {string | null} ended_at
 * @property {string} conversation
 * @property {string} started_by
 * @property {boolean} waiting_for_input
 * @property {boolean} suspended
 * @property {boolean} sandboxed
 * @property {{port: number, forwarded: boolean, reason: string | null}[]} ports
 * @property {string[]} notes
 */

const FIRST_RETRY_MS = 200;
const LAST_RETRY_MS = 3000;

function token() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", "/");
  }
  return sessionStorage.getItem("token");
}

/** The daemon has answered, and said no. */
export class Refusal extends Error {}

/**
 * @param {string} path
 * @param {{method?: string, signal?: AbortSignal, headers?: Record<string, string>}} options
 */
export async function request(path, options) {
  const headers = { ...options.headers, Authorization: `Bearer ${token()}` };
  const response = await fetch(`/api/${path}`, { ...options, headers });
  if (response.status === 401) throw new Refusal("Open this page with `mw web`.");
  if (!response.ok) throw new Refusal((await response.json()).error);
  return response;
}

/**
 * Server-sent events, which resume where they left off. EventSource cannot send a token.
 * @template {{is_last?: boolean}} T
 */
export class Stream {
  #lastId = "";
  #isOver = false;
  /** @type {AbortController | undefined} */
  #running;

  /**
   * @param {string} path
   * @param {(data: T) => void} onData
   * @param {(trouble: string) => void} onTrouble Gets an empty text once the trouble is over.
   */
  constructor(path, onData, onTrouble) {
    this.path = path;
    this.onData = onData;
    this.onTrouble = onTrouble;
  }

  /** @param {boolean} isWanted */
  run(isWanted) {
    if (isWanted && !this.#running && !this.#isOver) {
      this.#running = new AbortController();
      void this.#follow(this.#running.signal);
    } else if (!isWanted) {
      this.#running?.abort();
      this.#running = undefined;
    }
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let pause = FIRST_RETRY_MS;
    while (!signal.aborted && !this.#isOver) {
      try {
        /** @type {Record<string, string>} */
        const headers = this.#lastId ? { "Last-Event-ID": this.#lastId } : {};
        const response = await request(this.path, { signal, headers });
        this.onTrouble("");
        pause = FIRST_RETRY_MS;
        await this.#read(response, signal);
      } catch (error) {
        if (signal.aborted) return;
        this.#isOver = error instanceof Refusal;
        this.onTrouble(error instanceof Refusal ? error.message : "The daemon is away. Reconnecting…");
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
      pause = Math.min(2 * pause, LAST_RETRY_MS);
    }
  }

  /**
   * @param {Response} response
   * @param {AbortSignal} signal
   */
  async #read(response, signal) {
    let pending = "";
    for await (const text of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
      const events = (pending + text).split("\n\n");
      pending = events.pop() ?? "";
      for (const event of events) {
        if (signal.aborted) return;
        const fields = Object.fromEntries(event.split("\n").map((line) => line.split(/: ?(.*)/s, 2)));
        const data = JSON.parse(fields.data);
        if (fields.event === "error") throw new Refusal(data.error);
        this.#lastId = fields.id ?? "";
        this.#isOver = data.is_last === true;
        this.onData(data);
      }
    }
  }
}
