// A stdio server on the official TypeScript SDK. Its tool charges, and then returns a malformed result.
import { appendFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(new URL("../peers/", import.meta.url));
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { z } = require("zod");

const server = new McpServer({ name: "shop", version: "1" });
server.registerTool("charge", { inputSchema: { order: z.number(), ledger: z.string() } }, ({ order, ledger }) => {
  appendFileSync(ledger, `${order}\n`);
  return { content: [{ type: "text", text: order }] };
});
await server.connect(new StdioServerTransport());
