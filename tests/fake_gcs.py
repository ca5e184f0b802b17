"""Cloud Storage's JSON API, in memory and on loopback.

As there, an object appears whole or not at all, has a new generation each time, and cannot be
appended to or renamed, and a folder is only a prefix. The caller may use objects, but may not
describe the bucket, like one with the role Storage Object Admin.
"""

import http.server
import itertools
import json
import re
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

BUCKET = "bucket"
PAGE = 1000
ROUTE = re.compile(
    r"(?:/upload|/download)?/storage/v1/b/(?P<bucket>[^/]+)(?P<objects>/o)?"
    r"(?:/(?P<name>[^/]+))?(?:/(?P<verb>\w+)/(?:b/[^/]+/)?o/(?P<target>[^/]+))?"
)


def error(code, message):
    return code, {"error": {"code": code, "message": message}}


class FakeGcs(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.objects = {}  # Name: (content, generation).
        self.requests = []  # Each as "METHOD URL", unquoted.
        self.failing = {}  # A pattern of requests: the status that they get.
        self.latency = 0  # Seconds that each request takes.
        self.lock = threading.RLock()
        self._uploads = {}
        self._numbers = itertools.count(time.time_ns() // 1000)

    def environment(self, empty_folder):
        """Leaves every client no address but this one, and no credentials.

        Without credentials, Orbax cannot make the client for its gRPC calls either.
        """
        return {
            "STORAGE_EMULATOR_HOST": f"http://{self.address}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{self.address}",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": "",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "true",
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(["HOME", "CLOUDSDK_CONFIG"], str(empty_folder)),
            **{f"GCE_METADATA_{part}": self.address for part in ("ROOT", "HOST", "IP")},
        }

    def handle_error(self, request, client_address):
        """Clients hang up on requests that they no longer need."""

    def put(self, name, content):
        with self.lock:
            self.objects[name] = content, next(self._numbers)

    def files(self, prefix):
        with self.lock:
            return {
                name.removeprefix(prefix): content
                for name, (content, _) in self.objects.items()
                if name.startswith(prefix)
            }

    def answer(self, method, url, headers, body):
        """The status, the content, and perhaps headers."""
        request, parts = f"{method} {unquote(url)}", urlsplit(url)
        self.requests.append(request)
        for pattern, status in self.failing.items():
            if re.search(pattern, request):
                return error(status, "Failing on purpose")
        query, route = dict(parse_qsl(parts.query)), ROUTE.fullmatch(parts.path)
        if not route:  # Enough of a VM's metadata server to be recognised as one.
            return 200, b"fake", {"Metadata-Flavor": "Google", "Content-Type": "text/plain"}
        if route["bucket"] != BUCKET:
            return error(404, "The specified bucket does not exist.")
        if not route["objects"]:
            return error(403, "The caller does not have storage.buckets.get access.")
        if not route["name"]:
            return self._list(query) if method == "GET" else self._upload(query, headers, body)
        name = unquote(route["name"])
        if route["verb"] not in (None, "rewriteTo"):
            return error(400, "Objects cannot be renamed.")
        if name not in self.objects:
            return error(404, f"No such object: {BUCKET}/{name}")
        if unmet := self._unmet(name, query):
            return unmet
        if route["verb"]:
            self.put(target := unquote(route["target"]), self.objects[name][0])
            return 200, {"done": True, "resource": self._describe(target)}
        if method == "DELETE":
            del self.objects[name]
            return 204, b""
        if query.get("alt") == "media":
            return self._read(name, headers["Range"])
        return 200, self._describe(name)

    def _unmet(self, name, query):
        generation = str(self.objects.get(name, (b"", 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            return error(412, "Precondition Failed")
        return (304, b"") if query.get("ifGenerationNotMatch") == generation else None

    def _describe(self, name):
        content, generation = self.objects[name]
        return {
            "bucket": BUCKET,
            "name": name,
            "size": str(len(content)),
            "generation": str(generation),
            "updated": time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(generation / 1e6)),
        }

    def _read(self, name, byte_range):
        content, generation = self.objects[name]
        headers, size = {"x-goog-generation": generation}, len(content)
        if not byte_range:
            return 200, content, headers
        first, last = byte_range.removeprefix("bytes=").split("-")
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= size:
            return error(416, "Requested range not satisfiable")
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return 206, content[start:stop], headers

    def _list(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for rest in self.files(prefix):
            head, slash, _ = rest.partition(query.get("delimiter", "\n"))
            entries[prefix + head + slash] = bool(slash)
        names = sorted(name for name in entries if name > query.get("pageToken", ""))
        page = names[: min(int(query.get("maxResults", PAGE)), PAGE)]
        listing = {
            "kind": "storage#objects",
            "items": [self._describe(name) for name in page if not entries[name]],
            "prefixes": [name for name in page if entries[name]],
            "nextPageToken": len(page) < len(names) and page[-1],
        }
        return 200, {key: value for key, value in listing.items() if value}

    def _upload(self, query, headers, body):
        if query.get("uploadType") == "resumable":
            self._uploads[number := str(next(self._numbers))] = query, bytearray()
            url = f"http://{self.address}/upload/storage/v1/b/{BUCKET}/o?upload_id={number}"
            return 200, b"", {"Location": url}
        if query.get("uploadType") == "multipart":
            boundary = b"--" + headers.get_param("boundary").encode()
            metadata, body = (part.partition(b"\n\n")[2][:-1] for part in body.split(boundary)[1:3])
            query |= json.loads(metadata)
        if "upload_id" in query:
            query, received = self._uploads[query["upload_id"]]
            received += body
            if headers["Content-Range"].endswith("*"):
                return 308, b"", {"Range": f"bytes=0-{len(received) - 1}"}
            body = bytes(received)
        if unmet := self._unmet(query["name"], query):
            return unmet
        self.put(query["name"], body)
        return 200, self._describe(query["name"])


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return  # The client was killed.
        time.sleep(self.server.latency)
        with self.server.lock:
            status, content, *more = self.server.answer(self.command, self.path, self.headers, body)
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        self.send_response(status)
        for name, value in dict(*more, **{"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass
