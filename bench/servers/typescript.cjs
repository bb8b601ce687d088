// The tools of catalogue.py. The SDK builds a server for each request, and registering tools is then most of its
// work. So the schemas are made once, and a call registers only the tool that its Mcp-Name header names.
const { createServer } = require("node:http");
const { localhostHostValidation, localhostOriginValidation, toNodeHandler } = require("@modelcontextprotocol/node");
const { McpServer, createMcpHandler } = require("@modelcontextprotocol/server");
const { z } = require("zod");

const tools = Array.from({ length: Number(process.env.BENCH_TOOLS) }, (_, fee) => [
  `quote_${fee}`,
  {
    description: `Price a customer's order, with a delivery fee of ${fee} cents.`,
    inputSchema: z.object({
      customer: z.string(),
      cents: z.array(z.int()),
      note: z.string().default(""),
      express: z.boolean().default(false),
    }),
    outputSchema: z.object({ customer: z.string(), total: z.int(), note: z.string() }),
  },
  async ({ customer, cents, note, express }) => {
    const quote = { customer, total: cents.reduce((sum, each) => sum + each, fee * (express ? 2 : 1)), note };
    return { content: [{ type: "text", text: JSON.stringify(quote) }], structuredContent: quote };
  },
]);

const byName = new Map(tools.map((tool) => [tool[0], tool]));

function build({ requestInfo }) {
  const server = new McpServer({ name: "bench", version: "1.0.0" });
  const named = byName.get(requestInfo.headers.get("mcp-name"));
  for (const tool of named ? [named] : tools) server.registerTool(...tool);
  return server;
}

const handle = toNodeHandler(createMcpHandler(build, { responseMode: "json" }));
const [allowHost, allowOrigin] = [localhostHostValidation(), localhostOriginValidation()];

createServer((request, response) => {
  if (allowHost(request, response) && allowOrigin(request, response)) handle(request, response);
}).listen(Number(process.argv[2]), "127.0.0.1");
