"""A stand-in for the Hugging Face hub on this machine, with the routes that loading uses."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

API = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class Hub(ThreadingHTTPServer):
    def __init__(self, address):
        super().__init__((address, 0), Handler)
        self.url = "http://{}:{}".format(*self.server_address)
        self.commits, self.sent = {}, {}
        """Each repository's commit and folder, by name and revision; and the bytes sent of each file."""
        self.token, self.delay = None, 0

    def push(self, name, folder, *revisions):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits |= {(name, revision): (commit, folder) for revision in ("main", commit, *revisions)}
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        time.sleep(hub.delay)
        found = API.fullmatch(path) or FILE.fullmatch(path)
        name, route, revision, inner = (unquote(part or "") for part in found.groups()) if found else [""] * 4
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if (name, revision or "main") not in hub.commits:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        self.commit, folder = hub.commits[name, revision or "main"]
        if not (folder / inner).exists():
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": self.commit})
        if route == "resolve":
            return self.send_file(folder / inner)
        if route == "tree":
            entries = (folder / inner).glob("**/*" if "recursive=true" in self.path.lower() else "*")
        elif route == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            entries = [folder / each for each in asked if (folder / each).exists()]
        else:
            files = [
                {"rfilename": str(file.relative_to(folder))} for file in folder.rglob("*") if file.is_file()
            ]
            return self.reply(200, json.dumps({"id": name, "sha": self.commit, "siblings": files}).encode())
        return self.reply(200, json.dumps([self.entry(each, folder) for each in entries]).encode())

    do_HEAD = do_POST = do_GET

    def entry(self, path, folder):
        kind = "file" if path.is_file() else "directory"
        return {
            "type": kind,
            "path": str(path.relative_to(folder)),
            "size": path.stat().st_size,
            "oid": self.commit,
        }

    def send_file(self, file):
        content, status = file.read_bytes(), 200
        headers = {"X-Repo-Commit": self.commit, "ETag": hashlib.sha1(content).hexdigest()}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            content, status = content[int(wanted[1]) : int(wanted[2]) + 1], 206
        if self.command == "GET":
            self.server.sent[file.name] = self.server.sent.get(file.name, 0) + len(content)
        self.reply(status, content, headers)

    def reply(self, status, content=b"", headers=None):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def running_hub(address="127.0.0.1"):
    with Hub(address) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def client_variables(url, home):
    """The variables under which a process asks the hub at `url`, and no other server."""
    quiet = {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    return quiet | {"HF_ENDPOINT": url, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0"}
