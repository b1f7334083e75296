import subprocess
import sys

import pytest

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(serve, model_folder, tmp_path):
    server = serve(model_folder, default_model="mixed")
    line = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed=0"]
    line += [f"--checks={','.join(CHECKS)}", "--phases=examples,fuzzing", "--max-examples=12"]
    line += ["--suppress-health-check=all", "--no-color"]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=240, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert server.metric("polylogit_requests_total", status="200") > 0
    assert server.metric("polylogit_requests_total", status="422") > 0
