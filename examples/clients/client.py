#!/usr/bin/env python3
"""Runs a command in a Nereus runner and follows its output: client.py ENVIRONMENT COMMAND.

It needs only the standard library. NEREUS_ADDR and NEREUS_TOKEN name the coordinator.
"""

import base64
import json
import os
import sys
import time
import urllib.error
import urllib.request
from typing import Any

Json = dict[str, Any]


def call(method: str, path: str, body: Json | None = None) -> Json:
    """Makes one request, and ends the program with the coordinator's message if it is refused."""
    request = urllib.request.Request(
        os.environ.get("NEREUS_ADDR", "http://127.0.0.1:7200") + "/api/v1" + path,
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": "Bearer " + os.environ.get("NEREUS_TOKEN", ""), "Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request) as response:
            return dict(json.loads(response.read() or "{}"))
    except urllib.error.HTTPError as refusal:
        sys.exit(f"{method} {path}: {refusal.code} {refusal.read().decode()}")


def follow(execution: str) -> Json:
    """Polls a detached execution to its end, and returns its verdict."""
    offsets = {"stdout": 0, "stderr": 0}
    while True:
        output = call("GET", f"{execution}/output?stdoutOffset={offsets['stdout']}&stderrOffset={offsets['stderr']}")
        for name, stream in ("stdout", sys.stdout.buffer), ("stderr", sys.stderr.buffer):
            if output[name]["lost"]:
                print(f"[{output[name]['lost']} bytes of {name} are no longer retained]", file=sys.stderr)
            stream.write(base64.b64decode(output[name]["content"]))
            stream.flush()
            offsets[name] = output[name]["next"]
        if "verdict" in output["execution"]:
            return dict(output["execution"]["verdict"])
        time.sleep(0.1)


def main(environment: int, command: str) -> int:
    claim = call("POST", "/runners", {"executionEnvironmentId": environment, "inactivityTimeout": 120})
    runner = "/runners/" + claim["runnerId"]
    try:
        started = call("POST", runner + "/execute", {"command": command, "timeLimit": 60, "pipes": True, "detached": True})
        verdict = follow(f"{runner}/executions/{started['executionId']}")
    finally:
        call("DELETE", runner)
    print("verdict:", verdict["reason"], file=sys.stderr)
    return int(verdict.get("exitCode", 1))


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    sys.exit(main(int(sys.argv[1]), sys.argv[2]))
