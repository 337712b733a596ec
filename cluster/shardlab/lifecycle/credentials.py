"""A cluster's secrets, and the connection string that carries them."""

from pathlib import Path
from urllib.parse import quote, urlencode

from shardlab.common.passwords import MASK
from shardlab.errors import ShardlabError
from shardlab.lifecycle.state import State, write_whole
from shardlab.topology.command_lines import AUTHORITY_FILE, CONTAINER_SECRETS, KEY_FILE, certificate_file
from shardlab.topology.nodes import ANY_ADDRESS, LOOPBACK
from shardlab.topology.spec import Spec

_USUAL_USER = "admin"
_USER_FILE = "username"
PASSWORD_FILE = "password"
TRUST_STORE_FILE = "truststore.p12"
# Java wants one, though the store holds only a public certificate. This is its customary one.
TRUST_STORE_PASSWORD = "changeit"
_AUTHORITY_KEY_FILE = "ca.key"


def secret_path(state: State, name: str) -> Path:
    return state.folder / "secrets" / name


def read_secret(state: State, name: str) -> str:
    path = secret_path(state, name)
    try:
        return path.read_text(encoding="utf-8").rstrip("\n")
    except FileNotFoundError:
        raise ShardlabError(
            f"{path} is missing. Put it back from a backup, or destroy the cluster."
        ) from None


def user_name(state: State) -> str:
    return read_secret(state, _USER_FILE) if secret_path(state, _USER_FILE).exists() else _USUAL_USER


def choose_login(state: State, spec: Spec) -> None:
    """Until a router has run there is no user, so the choice is still open."""
    for name, chosen in ((_USER_FILE, spec.username), (PASSWORD_FILE, spec.password)):
        if chosen and state.phase == "new":
            secret_path(state, "").mkdir(mode=0o700, exist_ok=True)
            write_whole(secret_path(state, name), chosen.encode())


def ensure_secrets(state: State) -> None:
    """Make those that are missing, as for a new cluster or a new shard."""
    if not (state.auth or state.tls):
        return
    secret_path(state, "").mkdir(mode=0o700, exist_ok=True)
    if state.auth and state.phase == "new":
        import secrets

        # Hexadecimal is valid in a key file and needs no escaping in a URI or a shell.
        for name, byte_count in ((KEY_FILE, 48), (PASSWORD_FILE, 16)):
            if not secret_path(state, name).exists():
                write_whole(secret_path(state, name), secrets.token_hex(byte_count).encode())
    if state.tls:
        _ensure_certificates(state)
        _ensure_trust_store(state)


def connection_string(state: State, *, reveal: bool = True, inside: bool = False) -> str:
    """Names every router, or a lone replica set's members.

    Without `reveal` the password is masked. With `inside` it is for a program in one of the containers.
    """
    topology, login, options = state.served, "", {}
    host = state.host if state.bind == ANY_ADDRESS or state.host != LOOPBACK else state.bind
    hosts = [node.address if inside else f"{host}:{node.published}" for node in topology.entrances]
    if topology.kind == "replica-set":
        if topology.nodes[0].host == topology.nodes[0].name:  # A name that only containers can resolve.
            options["directConnection"] = "true"
        else:
            hosts = [node.address for node in topology.entrances]
            options["replicaSet"] = topology.replica_sets[0]
    if state.auth:
        password = quote(read_secret(state, PASSWORD_FILE), safe="") if reveal else MASK
        login = f"{quote(user_name(state), safe='')}:{password}@"
        options["authSource"] = "admin"
    if state.tls:
        folder = Path(CONTAINER_SECRETS) if inside else secret_path(state, "")
        options |= {"tls": "true", "tlsCAFile": str(folder / AUTHORITY_FILE)}
    query = "?" + urlencode(options, safe="/", quote_via=quote) if options else ""
    return f"mongodb://{login}{','.join(hosts)}/{query}"


def _ensure_trust_store(state: State) -> None:
    """The authority again, for the Java driver, which ignores tlsCAFile."""
    if (path := secret_path(state, TRUST_STORE_FILE)).exists():
        return
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

    authority = x509.load_pem_x509_certificate(read_secret(state, AUTHORITY_FILE).encode())
    entries = [pkcs12.PKCS12Certificate(authority, b"shardlab")]
    encryption = BestAvailableEncryption(TRUST_STORE_PASSWORD.encode())
    write_whole(path, pkcs12.serialize_java_truststore(entries, encryption))


def _ensure_certificates(state: State) -> None:
    missing = [
        node for node in state.topology.nodes if not secret_path(state, certificate_file(node)).exists()
    ]
    if not missing:
        return
    import socket

    import trustme

    certificate, key = secret_path(state, AUTHORITY_FILE), secret_path(state, _AUTHORITY_KEY_FILE)
    if not certificate.exists():
        fresh = trustme.CA(organization_name="shardlab", organization_unit_name=f"{state.name} authority")
        write_whole(key, fresh.private_key_pem.bytes())
        write_whole(certificate, fresh.cert_pem.bytes())
    authority = trustme.CA.from_pem(certificate.read_bytes(), key.read_bytes())
    shared_names = {LOOPBACK, "localhost", state.host, state.bind} - {ANY_ADDRESS}
    if state.bind == ANY_ADDRESS:
        shared_names.add(socket.gethostname().replace("_", "-"))
    for node in missing:
        issued = authority.issue_cert(*sorted({node.host, *shared_names}), organization_name="shardlab")
        write_whole(secret_path(state, certificate_file(node)), issued.private_key_and_cert_chain_pem.bytes())
