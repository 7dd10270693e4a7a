"""LiteLLM's proxy, the usual gateway, in front of the same upstream."""

import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from keepwarm.simulator.process import free_port


@contextmanager
def litellm(program, upstream):
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "config.yaml")
        config.write_text(
            "model_list:\n- model_name: claude-opus-5-5\n  litellm_params: "
            f"{{model: anthropic/claude-opus-5-5, api_base: '{upstream}', api_key: sk-ant-dummy}}\n"
            "general_settings: {master_key: sk-ant-dummy}\n"
        )
        offline = {
            "HOME": home,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
        command = [
            program,
            "--config",
            config,
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--telemetry",
            "False",
        ]
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 180
        with (
            open(Path(home, "log"), "w+") as log,
            subprocess.Popen(command, env=offline, cwd=home, stdout=log, stderr=log) as process,
        ):
            try:
                while True:
                    with suppress(httpx.TransportError):
                        httpx.get(f"{url}/health/liveliness", trust_env=False)
                        break
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"LiteLLM did not start: {Path(log.name).read_text()[-2000:]}")
                    time.sleep(0.5)
                yield url, process.pid
            finally:
                process.kill()
