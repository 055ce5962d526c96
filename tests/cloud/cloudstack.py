"""As much of CloudStack as Libcloud needs, on loopback. It takes commands by GET, and creates in a job to be polled.

It prints its address, reads faults.json in the folder that it is given, and keeps the machines in cloud.json there.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

FOLDER = Path(sys.argv[1])
LISTS = {
    "listTemplates": {
        "template": [dict(id="1", name="debian", hypervisor="", format="", ostypename="", displaytext="")]
    },
    "listServiceOfferings": {"serviceoffering": [dict(id="1", name="small", memory=512, cpunumber=1)]},
    "listZones": {"zone": [dict(id="1", name="only")]},
}
made = {}


def answer(query, faults):
    command = query["command"]
    if command == "deployVirtualMachine":
        id = str(len(made))
        made[id] = dict(id=id, name=query["name"], state="Running" if query["startvm"] == "True" else "Stopped", nic=[])
        return 200, {"jobid": id}
    if command == "destroyVirtualMachine":
        made[query["id"]]["state"] = "Expunged"
        return 200, {"jobid": query["id"]}
    if command == "queryAsyncJobResult":
        done = {"jobstatus": 1, "jobresult": {"virtualmachine": made[query["jobid"]]}}
        return (429, {"errortext": "too many requests"}) if faults.get("throttle_polls") else (200, done)
    if command == "listVirtualMachines":
        present = [it for it in made.values() if it["state"] != "Expunged"]
        return 200, {"virtualmachine": [{**it, "state": faults.get("state", it["state"])} for it in present]}
    return 200, LISTS.get(command, {})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        query, file = dict(parse_qsl(urlsplit(self.path).query)), FOLDER / "faults.json"
        faults = json.loads(file.read_text()) if file.exists() else {}
        if faults.get("echo_address") and query["command"] == "deployVirtualMachine":
            status, data = 502, {"errortext": f"cannot forward {self.path}"}
        else:
            status, data = answer(query, faults)
        machines = [{"name": it["name"], "state": it["state"].lower()} for it in made.values()]
        (FOLDER / "cloud.json").write_text(json.dumps({"machines": machines}))
        text = json.dumps({f"{query['command'].lower()}response": data}).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
