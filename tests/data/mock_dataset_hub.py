"""The loopback Hub, with the routes that `datasets` uses."""

import base64
import json
import re
from urllib.parse import parse_qs

from tests.mock_hub import MockHub, _commit


class MockDatasetHub(MockHub):
    def __init__(self, home):
        super().__init__(home)
        self.environment |= {"HF_DATASETS_CACHE": str(home / "datasets"), "HF_DATASETS_OFFLINE": "0"}

        self.large_files = {}

        class Handler(self.RequestHandlerClass):
            def _route(self):
                self.path = re.sub(r"^(/api)?/datasets/", "/", self.path)
                return super()._route()

            def _entries(self, repo_id):
                parts = set(re.split("[/?]", self.path))
                tagged = (files for (_, tag), files in self.server.tags.items() if parts & {tag, _commit(files)})
                files = next(tagged, self.server.repos[repo_id])
                folders = {path[: match.start()] for path in files for match in re.finditer("/", path)}
                entries = {path: {"type": "file", "size": len(content)} for path, content in files.items()}
                entries |= {folder: {"type": "directory"} for folder in folders}
                return [{"path": path, "oid": "0" * 40, **entry} for path, entry in entries.items()]

            def do_GET(self):
                repo_id, action, _, folder = self._route()
                if action != "tree" or repo_id not in self.server.repos:
                    return super().do_GET()
                below = ".+" if "recursive=true" in self.path.lower() else "[^/]+"
                pattern = f"{re.escape(folder)}/{below}" if folder else below
                entries = [entry for entry in self._entries(repo_id) if re.fullmatch(pattern, entry["path"])]
                if folder and not entries:
                    return self._reply({}, 404, {"X-Error-Code": "EntryNotFound"})
                return self._reply(entries)

            def do_POST(self):
                if self.path in ("/api/validate-yaml", "/api/repos/create"):
                    return super().do_POST()
                repo_id, action, *_ = self._route()
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if "/paths-info/" in self.path:
                    repo_id = "/".join(self.path.split("/")[1:3])
                    wanted = parse_qs(body.decode())["paths"]
                    return self._reply([entry for entry in self._entries(repo_id) if entry["path"] in wanted])
                if action == "preupload":
                    modes = {True: "lfs", False: "regular"}
                    files = json.loads(body)["files"]
                    for file in files:
                        file.update(uploadMode=modes[file["path"].endswith(".parquet")], shouldIgnore=False)
                    return self._reply({"files": files})
                if self.path.endswith("/objects/batch"):
                    objects = json.loads(body)["objects"]
                    for one in objects:
                        one["actions"] = {"upload": {"href": f"{self.server.url}/{one['oid']}"}}
                    return self._reply({"transfer": "basic", "objects": objects})
                for operation in map(json.loads, body.splitlines()):
                    kind, value = operation["key"], operation["value"]
                    if kind == "file":
                        self.server.repos[repo_id][value["path"]] = base64.b64decode(value["content"])
                    elif kind == "lfsFile":
                        self.server.repos[repo_id][value["path"]] = self.server.large_files[value["oid"]]
                return self._reply({"commitUrl": f"{self.server.url}/{repo_id}/commit/0", "commitOid": "0" * 40})

            def do_PUT(self):
                self.server.large_files[self.path[1:]] = self.rfile.read(int(self.headers["Content-Length"]))
                return self._reply({})

            do_HEAD = do_GET

        self.RequestHandlerClass = Handler
