import json
import sys

from tests.harness.processes import Process


def gateway(folder, upstreams, env=None, **policy):
    config = folder / "gateway.json"
    config.write_text(json.dumps({"mcpServers": upstreams} | policy))
    env = {"NONSTICK_STORE": f"sqlite:///{folder}/gateway.db"} | (env or {})
    return Process(sys.executable, "-m", "nonstick", "gateway", config, "--port", "{port}", env=env)
