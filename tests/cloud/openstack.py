"""As much of Keystone and Nova as Libcloud needs in order to create, list and delete servers, on loopback.

It prints its address, and keeps the servers in cloud.json in the folder that it is given. There, faults.json can
say how many pages are refused for their marker (`lost_markers`), and which listing gets no answer (`dropped_listing`).
With `hide`, no server is listed. With `by_id`, a request for one server gets that status.
"""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

FOLDER = Path(sys.argv[1])
PASSWORD = "dummy-secret-tiger-42"
PAGE = 2
servers = {}


def read_faults():
    path = FOLDER / "faults.json"
    return json.loads(path.read_text()) if path.exists() else {}


def is_due(fault):
    """Counts a fault down. `lost_markers` is due until it reaches 0, and `dropped_listing` when it does."""
    faults = read_faults()
    left = faults.get(fault, 0)
    if left:
        (FOLDER / "faults.json").write_text(json.dumps({**faults, fault: left - 1}))
    return left == 1 if fault == "dropped_listing" else left > 0


def token():
    services = [("compute", "nova", "/compute"), ("image", "glance", "/image"), ("network", "neutron", "/network")]
    catalog = [
        {"type": kind, "name": name, "endpoints": [{"interface": "public", "region": "RegionOne", "url": URL + path}]}
        for kind, name, path in services
    ]
    return {"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog, "user": {"id": "1"}}}


def create(server):
    id = str(uuid.uuid4())
    servers[id] = {
        **server,
        "id": id,
        "status": "ACTIVE",
        "addresses": {"private": [{"addr": f"10.0.0.{len(servers) + 1}", "OS-EXT-IPS:type": "fixed"}]},
        "image": {"id": server["imageRef"]},
        "flavor": {"id": server["flavorRef"]},
        "links": [{"rel": "self", "href": f"{URL}/compute/servers/{id}"}],
        **dict.fromkeys(["hostId", "tenant_id", "user_id", "created", "updated"], "2026-01-01T00:00:00Z"),
    }
    return {"server": {"id": id}}


def page(marker):
    ids = [] if read_faults().get("hide") else list(servers)
    shown = ids[ids.index(marker) + 1 if marker else 0 :][:PAGE]
    links = [{"rel": "next", "href": f"{URL}/compute/servers/detail?marker={shown[-1]}"}] if len(shown) == PAGE else []
    return {"servers": [servers[id] for id in shown], "servers_links": links}


def answer(method, path, query, body):
    last = path.rsplit("/", 1)[-1]
    if path == "/v3/auth/tokens":
        return (201, token()) if PASSWORD in json.dumps(body) else (401, {"error": {"message": "wrong password"}})
    if path == "/image/v2/images":
        return 200, {
            "images": [
                {"id": "image-1", "name": "debian-12", "status": "active", "updated_at": "2026", "created_at": "2026"}
            ]
        }
    if path == "/network/v2.0/networks":
        return 200, {"networks": [{"id": "net-1", "name": "private"}]}
    if path == "/compute/flavors/detail":
        return 200, {"flavors": [{"id": "2", "name": "m1.small", "ram": 2048, "disk": 20, "vcpus": 1, "swap": ""}]}
    if (method, path) == ("POST", "/compute/servers"):
        return 202, create({**body["server"], "hints": body.get("os:scheduler_hints")})
    if path == "/compute/servers/detail":
        marker = query.get("marker")
        if marker and (marker not in servers or is_due("lost_markers")):
            return 400, {"badRequest": {"code": 400, "message": f"marker [{marker}] not found"}}
        return 200, page(marker)
    if last in servers and "by_id" in read_faults():
        return read_faults()["by_id"], {"computeFault": {"message": "the cell is down"}}
    if last in servers:
        return (204, servers.pop(last) and None) if method == "DELETE" else (200, {"server": servers[last]})
    return 404, {"itemNotFound": {"message": path}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path == "/compute/servers/detail" and "marker" not in url.query and is_due("dropped_listing"):
            return
        status, data = answer(self.command, url.path, dict(parse_qsl(url.query)), json.loads(body or "{}"))
        machines = [{**server, "state": "running"} for server in servers.values()]
        (FOLDER / "cloud.new").write_text(json.dumps({"machines": machines}))
        (FOLDER / "cloud.new").rename(FOLDER / "cloud.json")
        text = json.dumps(data).encode() if data else b""
        self.send_response(status)
        for header in [
            ("X-Subject-Token", "token"),
            ("Content-Type", "application/json"),
            ("Content-Length", len(text)),
        ]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_DELETE = do_GET


class Server(HTTPServer):
    request_queue_size = 128


server = Server(("127.0.0.1", 0), Handler)
URL = f"http://127.0.0.1:{server.server_port}"
print(URL, flush=True)
server.serve_forever()
