"""A relay in front of a router, which can hold up any client's request until something has been done.

That is the only way to shard a dropped collection again before a client in any language writes to it.
"""

import contextlib
import re
import selectors
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from shardlab.audit.traffic import UNREADABLE
from shardlab.audit.wire import HEADER, Message
from shardlab.cluster import Cluster
from shardlab.common.connections import Namespace
from shardlab.errors import ShardlabError
from shardlab.harness.restoring import Restorer
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle.credentials import secret_path
from shardlab.lifecycle.state import State
from shardlab.sharding.plan_file import PlanFile
from shardlab.topology.command_lines import AUTHORITY_FILE, certificate_file
from shardlab.topology.nodes import LOOPBACK, Node

_CONNECT_SECONDS = 10
_MAX_MESSAGE_BYTES = 48_000_000  # The server's own limit.
_READ_BYTES = 2**16


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


@contextmanager
def kept_sharded(
    cluster: Cluster, plan: PlanFile | None, keys: Mapping[Namespace, ShardKey], address: tuple[str, int]
) -> Iterator[str]:
    """Yields a connection string through which dropped collections are sharded again.

    `keys` win over the plan. The first router's relay listens at `address`, and the others on free ports.
    """
    restorer, state, uri = Restorer(), cluster.state, cluster.uri
    if plan:
        restorer.follow(cluster, plan, but=[*map(str, keys)])
    restorer.follow_keys(cluster, keys)
    with contextlib.ExitStack() as stack:
        for router in state.topology.router_nodes:
            port = stack.enter_context(_relay(state, router, address, restorer.before_message))
            uri = re.sub(rf"[^@/,]+:{router.published}(?=[,/])", f"{LOOPBACK}:{port}", uri)
            address = (LOOPBACK, 0)
        yield uri


@contextmanager
def _relay(
    state: State, router: Node, address: tuple[str, int], before: Callable[[Message], None]
) -> Iterator[int]:
    """Listens at `address`, and yields its port. Each request goes on once `before` has returned."""
    towards_clients = towards_router = None
    if state.tls:
        towards_clients = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        towards_clients.load_cert_chain(secret_path(state, certificate_file(router)))
        towards_router = ssl.create_default_context(cafile=secret_path(state, AUTHORITY_FILE))

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # When either side goes away, the other is closed, as it would be without a relay.
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                client = self.request
                server = stack.enter_context(
                    socket.create_connection((state.host, router.published), _CONNECT_SECONDS)
                )
                if towards_clients and towards_router:
                    client = stack.enter_context(towards_clients.wrap_socket(client, server_side=True))
                    server = stack.enter_context(
                        towards_router.wrap_socket(server, server_hostname=state.host)
                    )
                server.settimeout(None)
                _pass_between(client, server, before)

    try:
        listener = _Listener(address, Connection)
    except OSError as error:
        raise ShardlabError(
            f"Cannot listen on port {address[1]}: {error.strerror}. Choose another."
        ) from error
    with listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


def _pass_between(client: socket.socket, server: socket.socket, before: Callable[[Message], None]) -> None:
    requests = bytearray()
    with selectors.DefaultSelector() as selector:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(end, selectors.EVENT_READ)
        while True:
            for ready, _ in selector.select():
                source = client if ready.fileobj is client else server
                if (data := _arrived(source)) is None:
                    continue
                if not data:
                    return
                if source is server:
                    client.sendall(data)
                    continue
                requests += data
                for request in _whole_messages(requests):
                    with contextlib.suppress(*UNREADABLE):  # The router will say what is wrong with it.
                        before(Message.read(request))
                    server.sendall(request)


def _arrived(source: socket.socket) -> bytes | None:
    """Empty at the end. None if only TLS's own messages came, or a part of one of its records.

    It takes more than a TLS record holds, so nothing is left where select cannot see it.
    """
    if not isinstance(source, ssl.SSLSocket):
        return source.recv(_READ_BYTES)
    source.setblocking(False)
    try:
        return source.recv(_READ_BYTES)
    except ssl.SSLWantReadError:
        return None
    finally:
        source.setblocking(True)


def _whole_messages(received: bytearray) -> Iterator[bytes]:
    """Takes them out of what was received."""
    while len(received) >= HEADER.size:
        length = HEADER.unpack_from(received)[0]
        if not HEADER.size <= length <= _MAX_MESSAGE_BYTES:
            raise ConnectionError("The client does not speak MongoDB's protocol")
        if len(received) < length:
            return
        message = bytes(received[:length])
        del received[:length]
        yield message
