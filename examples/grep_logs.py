#!/usr/bin/env python3
"""Greps a log on many hosts at once through Brine's HTTP API, and counts the matching lines locally.

export BRINE_URL=http://127.0.0.1:4508 BRINE_TOKEN=$(master token create logs --allow 'cmd.run_all on web*')
examples/grep_logs.py 'web*' 'timed out' /var/log/nginx/error.log
"""

import argparse
import json
import os
import sys
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def request(path: str, body: dict[str, Any] | None = None) -> bytes:
    url = f"{os.environ.get('BRINE_URL', 'http://127.0.0.1:4508').rstrip('/')}/api/v1/{path}"
    headers = {"Authorization": f"Bearer {os.environ.get('BRINE_TOKEN', '')}", "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else None
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=60) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as refusal:
        is_brine = refusal.headers.get_content_type() == "application/json"
        sys.exit(f"error: {json.load(refusal)['error'] if is_brine else refusal}")
    except OSError as error:
        sys.exit(f"error: cannot reach {url}: {error}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", help="a glob on minion ids")
    parser.add_argument("pattern", help="an extended regular expression")
    parser.add_argument("file", help="the log's path on each host")
    options = parser.parse_args()

    # A list of words runs without a shell, so the pattern needs no quoting. grep exits with 1 when nothing matches.
    command = ["grep", "--text", "-E", "--", options.pattern, options.file]
    call = {"function": "cmd.run_all", "args": [command], "kwargs": {"success_retcodes": [1]}, "time_limit": "5m"}
    jid = json.loads(request("jobs", {"target": options.target, **call}))["jid"]
    while not (job := json.loads(request(f"jobs/{jid}/wait?timeout=30s")))["finished"]:
        pass

    hosts = [host for host, part in job["minions"].items() if part["status"] == "succeeded"]
    # JSON holds only text. This route gives the bytes as the command wrote them.
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(request, [f"jobs/{jid}/minions/{host}/output" for host in hosts])
    lines: Counter[bytes] = Counter()
    for host, output in zip(hosts, outputs, strict=True):
        matches = output.split(b"\n")[:-1]
        lines.update(matches)
        print(f"{host}: {len(matches)}")
    for line, count in lines.most_common(10):
        print(f"{count:7}  {escaped(line.decode(errors='backslashreplace'))}")

    for host, part in job["minions"].items():
        if host not in hosts:
            returned = part["return"]
            cause = part["error"] or (returned["stderr"] if isinstance(returned, dict) else returned)
            print(f"{host}: {escaped(str(cause))}", file=sys.stderr)
    return 0 if job["outcome"] == "succeeded" else 1


def escaped(text: str) -> str:
    """Keeps a log's control characters from driving the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


if __name__ == "__main__":
    sys.exit(main())
