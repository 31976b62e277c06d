"""A hub of data sets on loopback, with as much of the API as `datasets.load_dataset` uses."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 400
MAX_SIBLINGS = 1000


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class DatasetHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # The files of each commit.
        self.refs = {}  # For each repository, the commit of each revision.
        self.tokens = {}  # The token that a private repository needs.
        self.cut_once = set()  # Files whose next download breaks in the middle.
        self.requests = []
        self.downloads = []  # The file and the offset of each.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def push(self, repository, files, revision="main"):
        commit = git_id(repr((repository, files)).encode())
        self.commits[commit] = files
        self.refs.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def environment(self, home, **more):
        kept = {name: value for name, value in os.environ.items() if not re.match("HF_|HUG", name)}
        ours = {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "no_proxy": "127.0.0.1"}
        quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        return kept | ours | quiet | more


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, headers=None, sent=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append(self.path)
        found = re.fullmatch(
            r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([^/]+)/([^/]+)/?(.*))?", url.path
        )
        repository, verb, revision, path = map(unquote, found.groups("")) if found else [""] * 4
        token = hub.tokens.get(repository)
        if repository not in hub.refs or (
            token and self.headers["Authorization"] != f"Bearer {token}"
        ):
            return self.reply({}, 401, {"X-Error-Code": "RepoNotFound"})
        commit = hub.refs[repository].get(revision or "main")
        if not commit:
            return self.reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if verb == "resolve":
            return self.send_file(commit, path)
        if verb in ("tree", "paths-info"):
            return self.send_tree(hub.commits[commit], path, url)
        siblings = [{"rfilename": name} for name in hub.commits[commit]][:MAX_SIBLINGS]
        return self.reply({"id": repository, "sha": commit, "siblings": siblings})

    do_HEAD = do_POST = do_GET  # noqa: N815

    def send_file(self, commit, name):
        hub, headers = self.server, {"X-Repo-Commit": commit}
        data = hub.commits[commit].get(name)
        if data is None:
            return self.reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{git_id(data)}"'
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "bytes=0-")
        start, last = int(asked[1]), min(int(asked[2] or len(data)), len(data) - 1)
        if self.headers["Range"]:
            headers["Content-Range"] = f"bytes {start}-{last}/{len(data)}"
        sent = None
        if self.command == "GET":
            hub.downloads.append((name, start))
            sent = len(data) // 2 if name in hub.cut_once else None
            hub.cut_once.discard(name)
        status = 206 if self.headers["Range"] else 200
        return self.reply(data[start : last + 1], status, headers, sent)

    def send_tree(self, files, folder, url):
        entries = {}
        for name, data in files.items():
            entries[name] = {"type": "file", "path": name, "size": len(data), "oid": git_id(data)}
            for parent in map(str, PurePosixPath(name).parents[:-1]):
                entries[parent] = {"type": "directory", "path": parent, "size": 0, "oid": "0" * 40}
        if self.command == "POST":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            return self.reply([entries[path] for path in asked["paths"] if path in entries])
        if folder and entries.get(folder, {}).get("type") != "directory":
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound"})
        query, prefix = parse_qs(url.query), folder and folder + "/"
        recursive = query.get("recursive", [""])[0].lower() == "true"
        below = [
            entry
            for path, entry in sorted(entries.items())
            if path.startswith(prefix) and (recursive or "/" not in path.removeprefix(prefix))
        ]
        start = int(query.get("cursor", [0])[0])
        end = start + PAGE_SIZE
        link = f'<{self.server.url}{url.path}?recursive={recursive}&cursor={end}>; rel="next"'
        return self.reply(below[start:end], headers={"Link": link} if end < len(below) else {})
