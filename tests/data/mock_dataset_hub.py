"""The loopback Hub, with the routes that `datasets.load_dataset` uses."""

import re
from urllib.parse import parse_qs

from tests.mock_hub import MockHub


class MockDatasetHub(MockHub):
    def __init__(self, home):
        super().__init__(home)
        self.environment |= {"HF_DATASETS_CACHE": str(home / "datasets"), "HF_DATASETS_OFFLINE": "0"}

        class Handler(self.RequestHandlerClass):
            def _route(self):
                self.path = re.sub(r"^(/api)?/datasets/", "/", self.path)
                return super()._route()

            def _entries(self, repo_id):
                files = self.server.repos[repo_id]
                folders = {path[: match.start()] for path in files for match in re.finditer("/", path)}
                entries = {path: {"type": "file", "size": len(content)} for path, content in files.items()}
                entries |= {folder: {"type": "directory"} for folder in folders}
                return [{"path": path, "oid": "0" * 40, **entry} for path, entry in entries.items()]

            def do_GET(self):
                repo_id, action, folder = self._route()
                if action != "tree" or repo_id not in self.server.repos:
                    return super().do_GET()
                below = ".+" if "recursive=true" in self.path.lower() else "[^/]+"
                pattern = f"{re.escape(folder)}/{below}" if folder else below
                return self._reply([entry for entry in self._entries(repo_id) if re.fullmatch(pattern, entry["path"])])

            def do_POST(self):
                wanted = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
                return self._reply([entry for entry in self._entries(self._route()[0]) if entry["path"] in wanted])

            do_HEAD = do_GET

        self.RequestHandlerClass = Handler
