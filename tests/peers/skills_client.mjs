// Reads and verifies every skill file with the official client: node skills_client.mjs new|old URL
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";
import { parse } from "yaml";

const [era, url] = process.argv.slice(2);
const options = era === "new" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "peer", version: "1" }, options);
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
const skills = new SkillsClient(client, { parseFrontmatter: parse });
const files = {};
for (const { uri } of (await skills.list()).skills) {
  const { skill } = await skills.get(uri);
  await skills.readDirectory(uri.replace("/SKILL.md", ""));
  for (const resource of skill.resources) {
    const file = await skills.read(skill, resource.uri);
    if (file.verified) files[decodeURIComponent(resource.uri)] = Buffer.from(file.bytes).toString("hex");
  }
}
await client.close();
console.log(JSON.stringify(files));
