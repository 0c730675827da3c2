// An MCP server on the official TypeScript SDK: `official.cjs stdio`, or `official.cjs PORT`.
const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const { Readable } = require("node:stream");
const { McpServer, createMcpHandler } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");
const { z } = require("zod");

let calls = 0;
let who = process.env.WHO;
const said = (text) => ({ content: [{ type: "text", text }] });

function build() {
  const server = new McpServer({ name: "official", version: "1" });
  server.registerTool("echo", { inputSchema: z.object({ text: z.string() }) }, ({ text }) => said(`${++calls}: ${text}`));
  server.registerTool("whoami", {}, () => said(who));
  server.registerTool("picture", {}, () => ({
    content: [{ type: "image", mimeType: "image/png", data: readFileSync("dot.png", "base64") }],
  }));
  server.registerTool("fail", {}, () => {
    throw new Error("no such luck");
  });
  return server;
}

if (process.argv[2] === "stdio") {
  serveStdio(build);
} else {
  const handler = createMcpHandler(build);
  createServer(async (request, response) => {
    who = request.headers.authorization;
    const { method, headers, url } = request;
    const body = method === "POST" ? Readable.toWeb(request) : undefined;
    const answer = await handler.fetch(new Request(`http://${headers.host}${url}`, { method, headers, body, duplex: "half" }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers));
    Readable.from(answer.body ?? []).pipe(response);
  }).listen(Number(process.argv[2]), "127.0.0.1");
}
