"""Serve the shop on two workers, at port 8000 or PORT, and say what to try."""

import json
import os
import shlex
import sys
from pathlib import Path


def main() -> None:
    port = os.environ.get("PORT") or "8000"
    url = f"http://127.0.0.1:{port}/mcp"
    call = shlex.join([os.path.relpath(Path(sys.executable).with_name("nonstick")), "call", url])
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "create_basket", "_meta": meta}}
    print(
        f"""The shop will be at {url}, on two workers. In another terminal, try:

  export NONSTICK_TOKEN=dev-token
  basket=$({call} create_basket)
  {call} add_item basket=$basket cents=1250
  {call} checkout basket=$basket --yes
  {call} checkout basket=$basket --yes  # the same receipt, and no second charge

or, without a client:

  curl {url} -H 'Authorization: Bearer dev-token' -H 'Content-Type: application/json' \\
    -H 'Accept: application/json, text/event-stream' \\
    -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: create_basket' \\
    -d '{json.dumps(body, separators=(",", ":"))}'
""",
        flush=True,
    )
    shop = str(Path(__file__).with_name("shop.py"))
    os.execv(sys.executable, [sys.executable, "-m", "nonstick", "serve", shop, "--port", port, "--workers", "2"])


if __name__ == "__main__":
    main()
