"""Enough of the Hub's HTTP interface, on loopback, to download and upload model repositories."""

import base64
import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    """`repos` maps a repository id to {path: bytes}, and `tags` maps (repository id, tag) to the same."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos, self.private, self.downloads = {}, {}, []
        self.tags, self.requests, self.created = {}, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = os.environ | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "hf_mock",
        }

    def add(self, repo_id, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.repos[repo_id] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _sha(data):
    return hashlib.sha1(data).hexdigest()


def _commit(files):
    return _sha(repr([(path, _sha(data)) for path, data in files.items()]).encode())


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _route(self):
        path = unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api/models|/api/spaces|/spaces)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        self.server.requests.append((path, self.headers["Authorization"]))
        return match.groups() if match else (None,) * 4

    def do_GET(self):
        repo_id, action, revision, name = self._route()
        if repo_id not in self.server.repos:
            return self._reply({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        versions = {tag: files for (owner, tag), files in self.server.tags.items() if owner == repo_id}
        versions |= dict.fromkeys([None, "main"], self.server.repos[repo_id])
        versions |= {_commit(files): files for files in versions.values()}
        if revision not in versions:
            return self._reply({"error": "Revision not found"}, 404, {"X-Error-Code": "RevisionNotFound"})
        files = versions[revision]
        commit = _commit(files)
        if action == "tree":
            return self._reply([{"type": "file", "path": p, "size": len(d), "oid": _sha(d)} for p, d in files.items()])
        if action != "resolve":
            return self._reply({"id": repo_id, "sha": commit, "siblings": [{"rfilename": path} for path in files]})
        if name not in files:
            return self._reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            self.server.downloads.append(name)
        return self._reply(files[name], headers={"ETag": f'"{_sha(files[name])}"', "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/validate-yaml":
            return self._reply({})
        if self.path == "/api/repos/create":
            request = json.loads(body)
            repo_id = f"{request.get('organization') or 'user'}/{request['name']}"
            self.server.created[repo_id] = request
            self.server.repos.setdefault(repo_id, {})
            self.server.private.setdefault(repo_id, request.get("private") or request.get("visibility") == "private")
            kind = "spaces/" if request.get("type") == "space" else ""
            return self._reply({"url": f"{self.server.url}/{kind}{repo_id}"})
        repo_id, action, *_ = self._route()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self._reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        for operation in map(json.loads, body.splitlines()):
            if operation["key"] == "file":
                self.server.repos[repo_id][operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
            elif operation["key"] == "deletedFile":
                del self.server.repos[repo_id][operation["value"]["path"]]
        return self._reply({"commitUrl": f"{self.server.url}/{repo_id}/commit/{_sha(body)}", "commitOid": _sha(body)})
