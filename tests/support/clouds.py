"""Metadata services on loopback, with the errors of the real ones."""

import json
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = "hang"
DROP = "drop"
CUT = "cut"


class Service:
    """Answers with `faults` first: each a status, `HANG`, `DROP`, or `CUT` before the body."""

    def __init__(self):
        self.requests, self.faults = [], []
        self.changed, self.closed = threading.Condition(), False
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                service.handle(self)

            do_PUT = do_GET

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *args: None  # clients hang up on long polls
        self.host = f"127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        self.server.shutdown()
        self.server.server_close()

    def handle(self, request):
        with self.changed:
            self.requests.append((request.command, request.path))
            fault = self.faults.pop(0) if self.faults else None
            if fault == HANG:
                self.changed.wait_for(lambda: self.closed)
            if fault in (HANG, DROP):
                return
            is_status = isinstance(fault, int)
            status, headers, text = (fault, self.headers, "") if is_status else self.answer(request)
        request.send_response(status)
        for name, value in {**headers, "Content-Length": len(text)}.items():
            request.send_header(name, value)
        request.end_headers()
        if fault != CUT:
            request.wfile.write(text.encode())


class Google(Service):
    def __init__(self):
        self.headers = {"Metadata-Flavor": "Google"}
        self.values = {"hostname": "vm", "preempted": "FALSE", "maintenance-event": "NONE"}
        super().__init__()

    def set(self, key, value):
        with self.changed:
            self.values[key] = value
            self.changed.notify_all()

    def answer(self, request):
        url = urllib.parse.urlsplit(request.path)
        key = url.path.removeprefix("/computeMetadata/v1/instance/")
        query = dict(urllib.parse.parse_qsl(url.query))
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, self.headers, ""
        if key not in self.values:
            return 404, self.headers, ""
        if query.get("wait_for_change") == "true":
            self.changed.wait_for(lambda: self.closed or self.values[key] != query["last_etag"])
        return 200, {**self.headers, "ETag": self.values[key]}, self.values[key]


class Aws(Service):
    def __init__(self):
        self.headers = {}
        self.token_status, self.token, self.action = 200, "first", None
        self.instance_id, self.tokens_sent = "i-1", []
        super().__init__()

    def answer(self, request):
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            has_ttl = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return self.token_status if has_ttl else 400, {}, self.token
        self.tokens_sent.append(request.headers["X-aws-ec2-metadata-token"])
        if self.token_status == 200 and self.tokens_sent[-1] != self.token:
            return 401, {}, ""
        if request.path == "/latest/meta-data/instance-id" and self.instance_id:
            return 200, {}, self.instance_id
        if request.path != "/latest/meta-data/spot/instance-action" or self.action is None:
            return 404, {}, ""
        return 200, {}, json.dumps({"action": self.action, "time": "2030-01-01T00:00:00Z"})
