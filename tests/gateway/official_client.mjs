// Uses three servers from npm through a gateway, as an official TypeScript client: official_client.mjs new|old URL FILE
import { createRequire } from "node:module";

const [era, url, file] = process.argv.slice(2);
const old = era === "old";
const require = createRequire(new URL("../peers/", import.meta.url));
const sdk = (module) => require(old ? `@modelcontextprotocol/sdk/${module}.js` : "@modelcontextprotocol/client");
const client = new (sdk("client/index").Client)(
  { name: "peer", version: "1" },
  { capabilities: { elicitation: {} }, versionNegotiation: { mode: { pin: "2026-07-28" } } },
);
client.setRequestHandler(old ? sdk("types").ElicitRequestSchema : "elicitation/create", () => ({
  action: "accept",
  content: { name: "Ada" },
}));
const updates = [];
const heard = new Promise((resolve) =>
  client.setNotificationHandler(
    old ? sdk("types").ResourceUpdatedNotificationSchema : "notifications/resources/updated",
    ({ params }) => updates.push(params.uri) === 2 && resolve(),
  ),
);
const Transport = sdk("client/streamableHttp").StreamableHTTPClientTransport;
await client.connect(new Transport(new URL(url), { requestInit: { headers: { Authorization: "Bearer alice" } } }));

const call = async (name, args = {}) =>
  (await client.callTool({ name, arguments: args })).content.map((block) => block.text).join("\n");
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const [{ uri }] = (await client.listResources()).resources.filter((each) => each.uri.startsWith("demo:"));
await (old ? client.subscribeResource({ uri }) : client.listen({ resourceSubscriptions: [uri] }));
const said = {
  tools,
  file: await call("files_read_text_file", { path: file }),
  memory: await call("memory_create_entities", { entities: [{ name: `ts-${era}`, entityType: "t", observations: [] }] }),
  asked: await call("everything_trigger-elicitation-request"),
};
await call("everything_toggle-subscriber-updates");
await heard;
await call("everything_toggle-subscriber-updates");
console.log(JSON.stringify({ ...said, uri, updates }));
process.exit(0);
