"""A generated repository as GitHub serves it: to git, and through the API as its docs describe."""

import base64
import gzip
import os
import subprocess
from urllib.parse import parse_qs, urlsplit

UNPAGED_COMMITS, LARGEST_PAGE, FILES_A_PAGE = 250, 100, 300


class Hosted:
    def __init__(self, repo, project, serves_git=True):
        self.repo, self.project, self.serves_git = repo, project, serves_git
        self.fetches = 0

    def commit_of(self, name):
        return self.repo.git("rev-list", "--ignore-missing", "-1", name, "--")

    def answer(self, site, request):
        url = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        if not url.path.startswith("/repos/"):
            return self.upload_pack(request) if self.serves_git else (404, {}, b"")
        route, rest = url.path.split("/", 5)[4:]
        if route == "contents":
            return self.contents(rest, query["ref"])
        commits = [self.commit_of(name) for name in rest.split("...")]
        if not all(commits):
            return 404, {}, {"message": "Not Found"}
        if route == "compare":
            body, key, size = self.compare(*commits), "commits", UNPAGED_COMMITS
            if query.keys() & {"page", "per_page"}:
                size = min(LARGEST_PAGE, int(query.get("per_page", 30)))
            else:
                body[key] = body[key][-size:]
        else:
            (body,), key, size = self.listed("-1", *commits), "files", FILES_A_PAGE
            body[key] = self.files(*commits)
        page = int(query.get("page", 1))
        following = f'<{site}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
        link = {"Link": following} if page * size < len(body[key]) else {}
        return 200, link, body | {key: body[key][(page - 1) * size : page * size]}

    def compare(self, old, new):
        (base,) = self.listed("-1", self.repo.git("merge-base", old, new))
        ends = {"base_commit": self.listed("-1", old)[0], "merge_base_commit": base}
        return ends | {"commits": self.listed("--reverse", f"{old}..{new}")}

    def listed(self, *which):
        lines = self.repo.git("log", "--format=%H|%P|%cI|%s", *which).splitlines()
        return [
            {
                "sha": commit,
                "html_url": f"https://github.com/{self.project}/commit/{commit}",
                "parents": [{"sha": parent} for parent in parents.split()],
                "commit": {"message": f"{subject}\n\nMore.", "committer": {"date": date}},
            }
            for commit, parents, date, subject in (line.split("|", 3) for line in lines)
        ]

    def files(self, commit):
        diff = self.repo.git("show", "--format=", "--first-parent", "--no-renames", commit)
        parts = f"\n{diff}".split("\ndiff --git a/")[1:]
        return [{"filename": part.split()[0], "patch": part[part.find("@@") :]} for part in parts]

    def contents(self, file, ref):
        if not self.repo.git("ls-tree", ref, file):
            return 404, {}, {"message": "Not Found"}
        text = self.repo.git("show", f"{ref}:{file}") + "\n"
        return (
            200,
            {},
            {"encoding": "base64", "content": base64.encodebytes(text.encode()).decode()},
        )

    def upload_pack(self, request):
        is_greeting, body = request.command == "GET", request.body
        if request.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.fetches += b"command=fetch" in body
        command = ["git", "-c", "uploadpack.allowFilter=true", "upload-pack", "--stateless-rpc"]
        command += ["--advertise-refs"] * is_greeting + [str(self.repo.path)]
        env = os.environ | {"GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        said = subprocess.run(command, input=body, capture_output=True, env=env, check=True).stdout
        kind = "advertisement" if is_greeting else "result"
        return 200, {"Content-Type": f"application/x-git-upload-pack-{kind}"}, said
