"""moto's EC2 server on loopback, with what moto leaves out: signatures, client tokens, small pages and faults.

It prints its address. Before each request it reads faults.json in the folder that it is given, and afterwards it writes
what exists to cloud.json there.
"""

import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

os.environ.update(AWS_EC2_METADATA_DISABLED="true", MOTO_EC2_LOAD_DEFAULT_AMIS="false")

from botocore.auth import SigV4Auth  # noqa: E402
from botocore.awsrequest import AWSRequest  # noqa: E402
from botocore.credentials import Credentials  # noqa: E402
from moto.ec2.models import ec2_backends  # noqa: E402
from moto.server import DomainDispatcherApplication, create_backend_app  # noqa: E402
from werkzeug.test import Client  # noqa: E402

FOLDER = Path(sys.argv[1])
SECRET = "dummy-secret-tiger-42"
ACCOUNTS = {"AKIAOTHER": "210987654321"}
DEFAULT_ACCOUNT = "123456789012"

moto = Client(DomainDispatcherApplication(create_backend_app))
lock = threading.Lock()
answers = {}
launches = []
counts = {"throttled": 0, "pages": 0, "repeats": 0}
seen = {}


def faults():
    file = FOLDER / "faults.json"
    return json.loads(file.read_text() or "{}") if file.exists() else {}


def error(status, code):
    text = f"<Response><Errors><Error><Code>{code}</Code><Message>by the test</Message></Error></Errors></Response>"
    return status, text.encode()


def record():
    backends = [backend for regions in ec2_backends.values() for backend in regions.values()]
    instances = [instance for backend in backends for instance in backend.all_instances()]
    machines = [
        {"name": {tag["key"]: tag["value"] for tag in it.get_tags()}.get("Name"), "state": it._state.name, "id": it.id}
        for it in instances
    ]
    (FOLDER / "cloud.new").write_text(json.dumps({"machines": machines, "launches": launches, **counts}))
    (FOLDER / "cloud.new").rename(FOLDER / "cloud.json")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def signer(self, body):
        """The id of the key, if botocore arrives at the same signature."""
        pattern = r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request, ?SignedHeaders=([^,]+), ?Signature=(\w+)"
        key, region, service, names, signature = re.search(pattern, self.headers["Authorization"]).groups()
        headers = {name: self.headers[name] for name in names.split(";") if name != "x-amz-content-sha256"}
        request = AWSRequest(self.command, f"http://{self.headers['Host']}{self.path}", headers, body)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        auth = SigV4Auth(Credentials(key, SECRET), service, region)
        auth.headers_to_sign = lambda request: request.headers
        if "x-amz-content-sha256" in names:
            request.headers["x-amz-content-sha256"] = auth.payload(request)
        return (
            key
            if auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request) == signature
            else None
        )

    def forward(self, form, key):
        headers = {name: self.headers[name] for name in ("Authorization", "Host")}
        headers["x-moto-account-id"] = ACCOUNTS.get(key, DEFAULT_ACCOUNT)
        answer = moto.post("/", data=urlencode(form), headers=headers, content_type="application/x-www-form-urlencoded")
        # Amazon's namespace ends in a slash, and Libcloud finds nothing without it.
        return answer.status_code, answer.data.replace(b'/doc/2016-11-15"', b'/doc/2016-11-15/"')

    def launch(self, form, key, now):
        token = form.get("ClientToken")
        if token in answers:
            counts["repeats"] += 1
            return answers[token][1] if answers[token][0] == form else error(400, "IdempotentParameterMismatch")
        if set(now.get("refuse", [])) & set(form.values()):
            return error(500, "InsufficientInstanceCapacity")
        answer = self.forward(form, key)
        if answer[0] == 200:
            launches.append(form)
            if token:
                answers[token] = (form, answer)
        return error(500, "InternalError") if now.get("lose_answers") else answer

    def carry_out(self, form, key, now):
        action = form["Action"]
        seen[action] = seen.get(action, 0) + 1
        if now.get("throttle") and seen[action] % 2:
            counts["throttled"] += 1
            return error(503, "RequestLimitExceeded")
        counts["signer"] = key
        if action == "AssumeRole":
            status, answer = self.forward(form, key)
            answer = re.sub(b"(?<=<AccessKeyId>)[^<]*", b"ASIAROLE0123456789AB", answer)
            return status, re.sub(b"(?<=<SecretAccessKey>)[^<]*", SECRET.encode(), answer)
        if action == "RunInstances":
            return self.launch(form, key, now)
        if action == "DescribeInstances":
            counts["pages"] += "NextToken" in form
            if "MaxResults" in form:
                form["MaxResults"] = "5"
            if now.get("hide"):
                form.update({"Filter.1.Name": "tag:Name", "Filter.1.Value.1": "nothing"})
        return self.forward(form, key)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        form = dict(parse_qsl(body.decode() or urlsplit(self.path).query))
        key = self.signer(body) if "Authorization" in self.headers else None
        with lock:
            status, answer = self.carry_out(form, key, faults()) if key else error(401, "AuthFailure")
            record()
        while form["Action"] == "RunInstances" and faults().get("hold"):
            time.sleep(0.05)
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST


class Server(ThreadingHTTPServer):
    request_queue_size = 128


server = Server(("127.0.0.1", 0), Handler)
record()
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
