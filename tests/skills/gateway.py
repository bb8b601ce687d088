import json

from tests.harness.processes import nonstick


def gateway(folder, upstreams, env=None, **policy):
    config = folder / "gateway.json"
    config.write_text(json.dumps({"mcpServers": upstreams} | policy))
    env = {"NONSTICK_STORE": f"sqlite:///{folder}/gateway.db"} | (env or {})
    return nonstick("gateway", config, "--port", "{port}", env=env)
