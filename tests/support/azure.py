"""As much of Azure's Blob service as adlfs uses, on loopback, after its REST reference."""

import base64
import dataclasses
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape

STAMP = {"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}


@dataclasses.dataclass
class Blob:
    data: bytes
    copy_status: str | None = None
    source: str | None = None


def error(status, code):
    return status, {"x-ms-error-code": code}, b""


class Azure:
    """A copy to a name that `is_slow` is empty until it has been asked about three times."""

    def __init__(self):
        self.containers, self.blobs, self.blocks, self.polls = set(), {}, {}, {}
        self.is_slow = self.fails = lambda name: False
        service, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                size = int(self.headers.get("Content-Length", 0))
                if len(body := self.rfile.read(size)) < size:
                    return
                with lock:
                    status, headers, data = service.answer(self, body)
                self.send_response(status)
                for name, value in {**STAMP, **headers, "Content-Length": len(data)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else data)

            do_PUT = do_HEAD = do_DELETE = do_GET

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *args: None  # Clients get killed.
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.connection_string = (
            f"AccountName=me;AccountKey={base64.b64encode(bytes(32)).decode()};"
            f"BlobEndpoint=http://127.0.0.1:{self.server.server_port}/me"
        )

    def answer(self, request, body):
        name, query = parse(request.path)
        container = name.partition("/")[0]
        if request.command == "PUT" and query.get("restype") == "container":
            self.containers.add(container)
            return 201, {}, b""
        if container not in self.containers:
            return error(404, "ContainerNotFound")
        if query.get("comp") == "list":
            return 200, {"Content-Type": "application/xml"}, self.listing(container, query)
        if query.get("restype") == "container":
            return 200, {}, b""
        if request.command == "PUT":
            return self.put(name, query, request.headers["x-ms-copy-source"], body)
        if name not in self.blobs:
            return error(404, "BlobNotFound")
        if request.command == "DELETE":
            del self.blobs[name]
            return 202, {}, b""
        return self.get(name, request.headers["x-ms-range"])

    def listing(self, container, query):
        prefix, delimiter, rows = query.get("prefix", ""), query.get("delimiter"), {}
        for name, blob in sorted(self.blobs.items()):
            if name.startswith(f"{container}/{prefix}"):
                rest = name.removeprefix(f"{container}/{prefix}")
                if delimiter and delimiter in rest:
                    folder = escape(prefix + rest.partition(delimiter)[0] + delimiter)
                    rows[folder] = f"<BlobPrefix><Name>{folder}</Name></BlobPrefix>"
                else:
                    rows[name] = (
                        f"<Blob><Name>{escape(prefix + rest)}</Name><Properties><Content-Length>"
                        f"{len(blob.data)}</Content-Length><BlobType>BlockBlob</BlobType>"
                        "</Properties></Blob>"
                    )
        blobs = f"<Blobs>{''.join(rows.values())}</Blobs><NextMarker/>"
        return (
            f'<EnumerationResults ContainerName="{container}">{blobs}</EnumerationResults>'.encode()
        )

    def put(self, name, query, source, body):
        if name in self.blobs and self.blobs[name].copy_status == "pending":
            return error(409, "PendingCopyOperation")
        if source:
            self.blobs[name], self.polls[name] = Blob(b"", "pending", parse(source)[0]), 0
            if not self.is_slow(name):
                self.end_copy(name)
            return 202, {"x-ms-copy-status": self.blobs[name].copy_status}, b""
        if query.get("comp") == "block":
            self.blocks[name, query["blockid"]] = body
        elif query.get("comp") == "blocklist":
            ids = re.findall(r"<Latest>(.*?)</Latest>", body.decode())
            self.blobs[name] = Blob(b"".join(self.blocks.pop((name, id)) for id in ids))
        elif "comp" not in query:
            self.blobs[name] = Blob(body)
        return 201, {}, b""

    def end_copy(self, name):
        source = None if self.fails(name) else self.blobs.get(self.blobs[name].source)
        self.blobs[name] = Blob(source.data, "success") if source else Blob(b"", "failed")

    def get(self, name, wanted):
        if self.blobs[name].copy_status == "pending":
            self.polls[name] += 1
            if self.polls[name] > 3:
                self.end_copy(name)
        data, status = self.blobs[name].data, self.blobs[name].copy_status
        headers = {
            "x-ms-blob-type": "BlockBlob",
            **({"x-ms-copy-status": status} if status else {}),
        }
        if wanted is None:
            return 200, headers, data
        first, last = map(int, re.findall(r"\d+", wanted))
        if first >= len(data):
            return error(416, "InvalidRange")
        part = data[first : last + 1]
        headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return 206, headers, part


def parse(url):
    parts = urllib.parse.urlsplit(url)
    name = urllib.parse.unquote(parts.path).removeprefix("/me/")
    return name, dict(urllib.parse.parse_qsl(parts.query))
