"""The audit of a job that uses the container as a service, and so can reach it only over the network."""

import base64
import hmac
import threading
import uuid
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shardlab.audit.allow_list import MAX_BYTES, read_allow_list
from shardlab.cluster import Cluster
from shardlab.errors import ShardlabError
from shardlab.harness.watching import Watch, Watched
from shardlab.lifecycle.deployment import access_to
from shardlab.reports.audit import allow_file_text, audit_text
from shardlab.reports.junit import junit_xml
from shardlab.runtimes.one_container import AUDIT_PORT
from shardlab.sharding.plan_file import PlanFile

Answer = tuple[HTTPStatus, str]
_USAGE = "POST /audit ends the audit; its body is the allow-list. Then GET /junit.xml or /allow.txt."


class ServiceAudit:
    """One audit, from now until the job asks for its verdict. Only a pass is answered with 200."""

    def __init__(self, cluster: Cluster, plan: PlanFile | None) -> None:
        self._cluster = cluster
        self._plan = plan
        self._watch = Watch(audit=True, run=uuid.uuid4().hex)
        self._watched: Watched | None = None
        self._ending = threading.Lock()
        self._watch.begin(cluster)

    def end(self, allow_list: str) -> Answer:
        allow = read_allow_list(allow_list.splitlines())
        with self._ending:
            if self._watched:
                return HTTPStatus.CONFLICT, "The audit has ended already. Start a new container for another."
            watched = self._watched = replace(self._watch, allow=allow).finish(self._cluster, plan=self._plan)
        status = HTTPStatus.OK if watched.passes else HTTPStatus.UNPROCESSABLE_ENTITY
        return status, audit_text(watched.audit) if watched.audit else str(watched.problem)

    def file(self, path: str) -> Answer:
        if path not in ("/junit.xml", "/allow.txt"):
            return HTTPStatus.NOT_FOUND, _USAGE
        if self._watched is None:
            return HTTPStatus.CONFLICT, f"The audit has not ended. {_USAGE}"
        if path == "/junit.xml":
            return HTTPStatus.OK, junit_xml(self._watched.audit, self._watched.problem)
        if self._watched.audit is None:
            return HTTPStatus.CONFLICT, str(self._watched.problem)
        return HTTPStatus.OK, allow_file_text(self._watched.audit)


def begin_audit(cluster: Cluster, host: str, plan: PlanFile | None) -> None:
    """It answers at `host`, to the cluster's root user if there is one, until this process ends."""
    audit, login = ServiceAudit(cluster, plan), access_to(cluster.state).administrator
    expected = b"Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()) if login else None

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            self._send(self._refusal() or audit.file(self.path))

        def do_POST(self) -> None:
            self._send(self._refusal() or self._verdict())

        def _refusal(self) -> Answer | None:
            if expected and not hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected):
                return HTTPStatus.UNAUTHORIZED, "Give the root user and password, as with: curl --user"
            return None

        def _verdict(self) -> Answer:
            length = self.headers.get("Content-Length", "0")
            if self.path != "/audit":
                return HTTPStatus.NOT_FOUND, _USAGE
            if not length.isdecimal() or int(length) > MAX_BYTES or "Transfer-Encoding" in self.headers:
                return HTTPStatus.BAD_REQUEST, f"Send the allow-list whole, in at most {MAX_BYTES:,} bytes."
            try:
                return audit.end(self.rfile.read(int(length)).decode("utf-8-sig"))
            except UnicodeDecodeError:
                return HTTPStatus.BAD_REQUEST, "The allow-list is not plain text in UTF-8. Save it as UTF-8."
            except ShardlabError as error:
                return HTTPStatus.BAD_REQUEST, str(error)

        def _send(self, answer: Answer) -> None:
            status, body = answer[0], f"{answer[1].rstrip()}\n".encode(errors="backslashreplace")
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            if status == HTTPStatus.UNAUTHORIZED:
                self.send_header("WWW-Authenticate", 'Basic realm="shardlab"')
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer((host, AUDIT_PORT), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
