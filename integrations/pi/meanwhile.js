// meanwhile's extension for pi. `mw setup pi` writes this file, and replaces it.
import { hook, relay, server } from "../relay.js";

/**
 * As much of pi's extension API as is used here.
 * @typedef {{role: string, details?: {delivery?: string}}} Message
 * @typedef {{cwd: string, sessionManager: {getSessionId(): string}}} Context
 * @typedef {{message?: Message, systemPrompt?: string, toolName?: string, toolCallId?: string, input?: object, content?: object[]}} PiEvent
 * @typedef {object} Pi
 * @property {(event: string, handler: (event: PiEvent, context: Context) => unknown) => void} on
 * @property {(name: string, config: object) => void} registerMcpServer
 * @property {(message: object, options: {triggerTurn: boolean, deliverAs: string}) => void} sendMessage
 */

// pi does not show its model an MCP server's instructions, so `mw setup` puts them here.
const GUIDANCE = "";

/** @param {Pi} pi */
export default function meanwhile(pi) {
  let conversation = "";
  /** @type {ReturnType<typeof relay> | undefined} */
  let notices;
  /** @type {{delivery: string, settle: (isTaken: boolean) => void} | undefined} */
  let offered;
  let isBriefed = false;
  /** @type {Map<string | undefined, string>} */
  const advice = new Map();

  /** @param {Context} context */
  const briefing = async ({ cwd }) => {
    const content = (await hook("pi", { session_id: conversation, cwd })).additionalContext;
    isBriefed = true;
    return content ? { customType: "meanwhile", content, display: false } : undefined;
  };

  const listen = () => {
    if (notices?.isOpen()) return;
    notices = relay(
      conversation,
      ({ ids, text }) =>
        new Promise((settle) => {
          offered = { delivery: ids.join(), settle };
          const details = { delivery: offered.delivery };
          pi.sendMessage(
            { customType: "meanwhile", content: text, display: true, details },
            { triggerTurn: true, deliverAs: "steer" },
          );
        }),
    );
  };

  pi.on("session_start", (_, context) => {
    conversation = `pi:${context.sessionManager.getSessionId()}`;
    isBriefed = false;
    const [command, ...args] = server("--conversation", conversation);
    pi.registerMcpServer("meanwhile", { command, args, exposure: "direct" });
    listen();
  });
  // Sending only queues a message. This says that it has entered the session.
  pi.on("message_end", ({ message }) => {
    if (offered && message?.details?.delivery === offered.delivery) {
      offered.settle(true);
      offered = undefined;
    }
  });
  // An abort empties the queue. Those notices then come with the next turn, and do not start one.
  pi.on("agent_settled", () => {
    offered?.settle(false);
    offered = undefined;
  });
  pi.on("before_agent_start", async ({ systemPrompt }, context) => ({
    systemPrompt: `${systemPrompt}\n\n${GUIDANCE}`,
    message: isBriefed ? undefined : await briefing(context),
  }));
  pi.on("session_compact", async (_, context) => {
    const message = await briefing(context);
    if (message) pi.sendMessage(message, { triggerTurn: false, deliverAs: "steer" });
  });
  pi.on("tool_call", async ({ toolName, toolCallId, input }, { cwd }) => {
    if (toolName !== "bash") return undefined;
    const answer = await hook("pi", { session_id: conversation, cwd }, input);
    if (answer.additionalContext) advice.set(toolCallId, answer.additionalContext);
    const reason = answer.permissionDecisionReason;
    return reason ? { block: true, reason } : undefined;
  });
  pi.on("tool_result", ({ toolCallId, content = [] }) => {
    const text = advice.get(toolCallId);
    return advice.delete(toolCallId) ? { content: [...content, { type: "text", text }] } : undefined;
  });
  pi.on("agent_start", listen);
  pi.on("session_shutdown", () => notices?.close());
}
