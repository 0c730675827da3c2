import { execFile, spawn } from "node:child_process";
import { createInterface } from "node:readline";

// `mw setup` fills this in.
const INSTALLED = { program: "mw", options: [] };

/**
 * The command line of the MCP server.
 * @param {...string} more
 * @returns {string[]}
 */
export function server(...more) {
  return [INSTALLED.program, "mcp", ...INSTALLED.options, ...more];
}

/**
 * Asks `mw hook` about a session's start, or about a line for the agent's own shell. A hook that fails has said nothing.
 * @param {string} host
 * @param {{session_id: string, cwd: string}} session
 * @param {unknown} [shellInput] the arguments of the shell's call
 * @returns {Promise<{permissionDecisionReason?: string, additionalContext?: string}>}
 */
export function hook(host, session, shellInput) {
  const event = shellInput
    ? { hook_event_name: "PreToolUse", tool_name: "Bash", tool_input: shellInput }
    : { hook_event_name: "SessionStart" };
  return new Promise((resolve) => {
    const { stdin } = execFile(INSTALLED.program, ["hook", host], (_, stdout) => resolve(stdout));
    stdin?.on("error", () => {}).end(JSON.stringify({ ...session, ...event }));
  })
    .then((answer) => JSON.parse(answer).hookSpecificOutput ?? {})
    .catch(() => ({}));
}

/**
 * Offers a conversation's notices to `take`, one delivery at a time. A delivery is acknowledged only
 * if that resolves to true. Otherwise the relay ends, and the notices stay pending.
 * @param {string} conversation
 * @param {(delivery: {ids: string[], text: string}) => Promise<boolean>} take
 * @returns {{isOpen: () => boolean, close: () => void}}
 */
export function relay(conversation, take) {
  const child = spawn(INSTALLED.program, ["relay", "--conversation", conversation], {
    stdio: ["pipe", "pipe", "ignore"],
  });
  let isOpen = true;
  const close = () => {
    isOpen = false;
    child.stdin.end();
  };
  child.on("error", close).on("exit", close);
  child.stdin.on("error", close);
  createInterface({ input: child.stdout }).on("line", async (line) => {
    const isTaken = await take(JSON.parse(line)).catch(() => false);
    if (isTaken && isOpen) child.stdin.write("taken\n");
    else close();
  });
  return { isOpen: () => isOpen, close };
}
