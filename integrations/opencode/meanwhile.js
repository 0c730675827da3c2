// meanwhile's plugin for opencode 1 and 2. `mw setup opencode` writes this file, and replaces it.
import { hook, relay, server } from "../relay.js";

/** @param {string} id */
const key = (id) => `opencode:${id}`;

/**
 * What both versions need of the sessions in one directory.
 * @param {string} cwd
 * @param {(id: string, text: string) => Promise<boolean>} wake
 */
function sessionsIn(cwd, wake) {
  /** @type {Map<string, ReturnType<typeof relay>>} */
  const relays = new Map();
  /** @type {Map<string, string>} */
  const advice = new Map();
  /** @param {string} id */
  const briefing = async (id) =>
    (await hook("opencode", { session_id: key(id), cwd })).additionalContext;

  return {
    briefing,
    /** @param {string} id */
    has: (id) => relays.has(id),
    /**
     * Listens for a session's notices. If it is new to us, returns what its model should know.
     * @param {string} id
     */
    async enter(id) {
      const earlier = relays.get(id);
      if (!earlier?.isOpen()) relays.set(id, relay(key(id), ({ text }) => wake(id, text)));
      return earlier ? undefined : briefing(id);
    },
    /**
     * Throws to deny a line.
     * @param {{tool: string, sessionID: string}} call
     * @param {string} callID
     * @param {Record<string, unknown>} input
     */
    async before({ tool, sessionID }, callID, input) {
      if (tool !== "bash" && tool !== "shell") return;
      const answer = await hook("opencode", { session_id: key(sessionID), cwd }, input);
      if (answer.permissionDecisionReason) throw new Error(answer.permissionDecisionReason);
      if (answer.additionalContext) advice.set(callID, answer.additionalContext);
    },
    /** @param {string} callID */
    takeAdvice(callID) {
      const text = advice.get(callID);
      advice.delete(callID);
      return text;
    },
    /** @param {string} id */
    leave(id) {
      relays.get(id)?.close();
      relays.delete(id);
    },
    close: () => relays.forEach((notices) => notices.close()),
  };
}

/**
 * As much of opencode 1's plugin API as is used here.
 * @typedef {{agent?: string, model?: object}} Manner
 * @typedef {{tool: string, sessionID: string, callID: string}} Call
 * @typedef {{session: {promptAsync(request: object): Promise<{response: {ok: boolean}}>}}} Client
 */

/** @param {{client: Client, directory: string}} opencode */
async function version1({ client, directory }) {
  /** @type {Map<string, Manner>} */
  const manners = new Map();
  // A prompt that names no agent would take a session out of plan mode.
  const sessions = sessionsIn(directory, async (id, text) => {
    const body = { ...manners.get(id), parts: [{ type: "text", text, synthetic: true }] };
    return (await client.session.promptAsync({ path: { id }, body })).response.ok;
  });
  /** @type {Set<string>} */
  const summarised = new Set();

  return {
    /** @param {{mcp?: Record<string, object>}} config */
    config: async (config) => {
      const meanwhile = { type: "local", command: server("--host", "opencode") };
      config.mcp = { meanwhile, ...config.mcp };
    },
    /**
     * @param {{sessionID: string}} input
     * @param {{message: Manner & {id: string}, parts: {id: string}[]}} output
     */
    "chat.message": async ({ sessionID }, { message: { id: messageID, agent, model }, parts }) => {
      manners.set(sessionID, { agent, model });
      let text = await sessions.enter(sessionID);
      if (summarised.delete(sessionID)) text = await sessions.briefing(sessionID);
      const part = { sessionID, messageID, type: "text", text, synthetic: true };
      if (text) parts.push({ ...part, id: `${parts.at(-1)?.id ?? `prt_${messageID}`}0` });
    },
    /**
     * @param {Call} call
     * @param {{args: Record<string, unknown>}} output
     */
    "tool.execute.before": (call, { args }) => {
      // All sessions share one MCP server, so each call says whose it is.
      if (call.tool.startsWith("meanwhile_")) args.mw_conversation = key(call.sessionID);
      return sessions.before(call, call.callID, args);
    },
    /**
     * @param {Call} call
     * @param {{output?: string}} result
     */
    "tool.execute.after": async ({ callID, sessionID }, result) => {
      if (typeof result?.output !== "string") return;
      const briefing = summarised.delete(sessionID) && (await sessions.briefing(sessionID));
      result.output = [result.output, sessions.takeAdvice(callID), briefing].filter(Boolean).join("\n");
    },
    /** @param {{event: {type: string, properties: {sessionID: string, info: {id: string}}}}} input */
    event: async ({ event: { type, properties } }) => {
      if (type === "session.compacted") summarised.add(properties.sessionID);
      if (type !== "session.deleted") return;
      sessions.leave(properties.info.id);
      manners.delete(properties.info.id);
    },
    dispose: async () => sessions.close(),
  };
}

/**
 * As much of opencode 2's plugin API as is used here.
 * @typedef {{tool: string, sessionID: string, id: string, input: Record<string, unknown>}} Execution
 * @typedef {{get(name: string): object | undefined, set(name: string, config: object): void}} Servers
 * @typedef {object} Context
 * @property {{directory: string}} location
 * @property {{transform(edit: (servers: Servers) => void): Promise<unknown>}} mcp
 * @property {{hook(name: string, handler: (call: Execution) => Promise<void>): Promise<unknown>}} tool
 * @property {{hook(name: string, handler: (prompt: {sessionID: string}) => Promise<void>): Promise<unknown>, synthetic(message: object): Promise<unknown>}} session
 * @property {{subscribe(): AsyncIterable<{type: string, data: {sessionID: string}}>}} event
 */

/** @param {Context} opencode */
async function version2({ location, mcp, tool, session, event }) {
  const sessions = sessionsIn(location.directory, (sessionID, text) =>
    session.synthetic({ sessionID, text }).then(() => true),
  );
  /**
   * Adds to a session without starting a turn.
   * @param {string} sessionID
   * @param {string | undefined} text
   */
  const tell = async (sessionID, text) => {
    if (text) await session.synthetic({ sessionID, text, resume: false }).catch(() => {});
  };

  await mcp.transform((servers) => {
    const meanwhile = { type: "local", command: server("--host", "opencode"), codemode: false };
    if (!servers.get("meanwhile")) servers.set("meanwhile", meanwhile);
  });
  await session.hook("prompt", async ({ sessionID }) => tell(sessionID, await sessions.enter(sessionID)));
  await tool.hook("execute.before", (call) => sessions.before(call, call.id, call.input));
  await tool.hook("execute.after", ({ sessionID, id }) => tell(sessionID, sessions.takeAdvice(id)));
  const follow = async () => {
    for await (const { type, data } of event.subscribe()) {
      if (type === "session.deleted") sessions.leave(data.sessionID);
      if (type === "session.compaction.ended" && sessions.has(data.sessionID)) {
        await tell(data.sessionID, await sessions.briefing(data.sessionID));
      }
    }
  };
  follow().catch(() => {});
  return sessions.close;
}

export default { id: "meanwhile", server: version1, setup: version2 };
