"""The image shardlab/cluster, run by Testcontainers, and shardlab inside a job's container."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from pymongo import MongoClient
from pymongo.errors import OperationFailure

import sharding_traps
from shardlab.common.folders import cache_folder
from shardlab.common.waiting import wait_until
from shardlab.runtimes.docker.engine import current_endpoint, engine, image_id
from support import ROOT, reports

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Images are built from Linux binaries."),
]
PLAN = "collections:\n  shop.orders:\n    key: customer:hashed\n"
SEED_SCRIPT = """\
shardlab load "${0%/*}/orders.jsonl" --collection "$MONGO_INITDB_DATABASE.orders"
shardlab shell --database "$MONGO_INITDB_DATABASE" <<END
db.command("createUser", "app", pwd="pw", roles=["readWrite"])
END
"""


@pytest.fixture(scope="module")
def image(docker_image):
    return reports("image", "--cluster", timeout=900)["image"]


@pytest.fixture
def container(image, monkeypatch):
    """Makes a container with no capabilities."""
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer

    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)  # Its image would be pulled.
    return lambda **options: DockerContainer(image, cap_drop=["ALL"], **options)


@pytest.fixture
def volume():
    name = engine().create_volume(f"shardlab-test-{uuid.uuid4().hex[:8]}")["Name"]
    yield name
    engine().remove_volume(name)


@contextmanager
def running(container, *, until_healthy=True):
    from testcontainers.core.wait_strategies import HealthcheckWaitStrategy

    container.ports |= dict.fromkeys((27017, 27080), ("127.0.0.1", None))
    if until_healthy:
        container.waiting_for(HealthcheckWaitStrategy().with_poll_interval(0.2).with_startup_timeout(400))
    try:
        yield container.start()
    finally:
        container.stop()


def address(container):
    return "127.0.0.1", int(container.get_exposed_port(27017))


def ending(container):
    """Its exit code, and all that it printed."""
    inner = container.get_wrapped_container()
    return inner.wait(timeout=200)["StatusCode"], inner.logs().decode()


def test_it_applies_a_mounted_plan_keeps_its_data_and_ends_with_a_node(container, volume, tmp_path):
    (plan := tmp_path / "plan.yaml").write_text(PLAN)
    plan.chmod(0o644)
    mounts = [(volume, "/data/db", "rw"), (str(plan), "/etc/shardlab/plan.yaml", "ro")]
    with running(container(volumes=mounts, read_only=True).with_tmpfs_mount("/tmp")) as first:
        inner = first.get_wrapped_container()
        with MongoClient(*address(first), serverSelectionTimeoutMS=5000) as client:
            client.shop.orders.insert_many({"customer": number} for number in range(100))
            assert len(client.shop.command("collStats", "orders")["shards"]) == 2
        assert {row[1] for row in inner.top(ps_args="-o pid,uid")["Processes"]} == {"999"}
        inner.stop(timeout=60)
        code, printed = ending(first)
        assert code == 0 and printed.endswith("Stopped.\n")

    with running(container(volumes=mounts, env={"SHARDLAB_SHARDS": "3"}), until_healthy=False) as other:
        code, printed = ending(other)
        assert code == 1 and "--shards: it has 2, you asked for 3" in printed

    with running(container(volumes=mounts[:1])) as second:
        with MongoClient(*address(second)) as client:
            assert client.shop.orders.count_documents({}) == 100
        log = second.exec(["shardlab", "logs", "shard1-a", "--lines", "0"]).output.decode()
        assert "Shutting down" in log and "unclean shutdown" not in log
        second.exec(["bash", "-c", "kill -9 $(</data/db/clusters/default/nodes/shard1-a/pid)"])
        code, printed = ending(second)
        assert code == 1 and "shard1-a exited with code 137" in printed


def ask(container, path, *flags):
    """Whether curl succeeded, and what it printed."""
    url = f"http://127.0.0.1:{container.get_exposed_port(27080)}{path}"
    words = ["curl", "--silent", "--noproxy", "*", "--fail-with-body", *flags, url]
    ran = subprocess.run(words, capture_output=True, text=True, timeout=200)
    return ran.returncode == 0, ran.stdout


def test_the_github_service_gives_the_verdict_of_the_jobs_audit(container):
    workflow = yaml.safe_load((ROOT / "examples/ci/github-service.yml").read_text())
    variables = workflow["jobs"]["integration"]["services"]["mongo"]["env"]

    def job(service, **login):
        with MongoClient(*address(service), appname="the job", **login) as client:
            client.shop.orders.find_one({"customer": 1})
            client.shop.orders.find_one({"total": 5})

    with running(container(env=variables)) as service:
        job(service)
        assert ask(service, "/audit")[0] is False  # Only a POST ends it.
        assert "is not a pattern" in ask(service, "/audit", "--data-binary", "nonsense")[1]
        passed, report = ask(service, "/audit", "-X", "POST")
        assert not passed and "find shop.orders {total: ?}" in report and "the job" in report
        assert ask(service, "/audit", "--data-binary", "shop.*")[0] is False  # There is no second try.
        assert "<failure" in ask(service, "/junit.xml")[1]
        _, allow_list = ask(service, "/allow.txt")

    root = {"MONGO_INITDB_ROOT_USERNAME": "root", "MONGO_INITDB_ROOT_PASSWORD": "secret"}
    with running(container(env=variables | root)) as service:
        job(service, username="root", password="secret")
        assert ask(service, "/audit", "-X", "POST", "--user", "root:guess")[1].startswith(
            "Give the root user"
        )
        passed, report = ask(service, "/audit", "--data-binary", allow_list, "--user", "root:secret")
        assert passed and "1 allowed" in report, report


@pytest.mark.parametrize("is_fixed", [False, True])
def test_the_service_finds_every_trap_after_the_job_drops_its_database(container, is_fixed):
    variables = {"SHARDLAB_AUDIT": "true", "SHARDLAB_PLAN": sharding_traps.plan("shop", is_fixed)}
    with running(container(env=variables)) as service:
        with MongoClient(*address(service)) as client:
            client.drop_database("shop")
            sharding_traps.do_all(client.shop, is_fixed)
        passed, report = ask(service, "/audit", "-X", "POST")
    assert passed == is_fixed and "not sharded" not in report.lower(), report
    if not is_fixed:
        sharding_traps.check_report(report, "shop")


def test_the_gitlab_service_opens_its_port_only_when_its_plan_is_in_place(container):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab-service.yml").read_text())["integration"]
    strays = {"SHARDLAB_RUNTIME": "docker", "SHARDLAB_CACHE": "/builds", "SHARDLAB_PORT": "tcp://10.0.0.1:1"}
    with running(container(env=job["variables"] | strays), until_healthy=False) as service:

        def is_open():
            with socket.create_connection(address(service), timeout=0.2) as connection:
                try:
                    return connection.recv(1)  # Docker's proxy hangs up while nothing listens.
                except TimeoutError:
                    return True

        wait_until(is_open, "the port", seconds=200, retry_on=(OSError,))
        with MongoClient(*address(service)) as client:
            assert client.config.collections.find_one({"_id": "shop.orders"})["key"] == {"customer": "hashed"}
            assert client.config.shards.count_documents({}) == 3


def test_the_official_images_user_and_scripts_are_in_place_before_it_is_healthy(container, volume, tmp_path):
    password = "p@ss/word"
    files = {
        "password": password + "\n",
        "scripts/1-users.sh": SEED_SCRIPT,
        "scripts/2-last.sh": '[ -z "${FAIL:-}" ]',
        "scripts/orders.jsonl": "".join(f'{{"customer": {number}}}\n' for number in range(50)),
    }
    (tmp_path / "scripts").mkdir(mode=0o755)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o644)
    variables = {
        "MONGO_INITDB_ROOT_USERNAME": "root",
        "MONGO_INITDB_ROOT_PASSWORD_FILE": "/run/secrets/password",
        "MONGO_INITDB_DATABASE": "shop",
        "SHARDLAB_PLAN": PLAN,
    }
    mounts = [
        (volume, "/data/db", "rw"),
        (str(tmp_path / "password"), "/run/secrets/password", "ro"),
        (str(tmp_path / "scripts"), "/docker-entrypoint-initdb.d", "ro"),
    ]
    with running(container(volumes=mounts, env=variables | {"FAIL": "1"}), until_healthy=False) as failed:
        code, printed = ending(failed)
        assert code == 1 and "2-last.sh failed" in printed and "Ready" not in printed, printed

    for _ in ("the scripts run again, on an empty cluster", "they are not run a second time"):
        with running(
            container(volumes=mounts, env=variables, command="mongod --auth --bind_ip_all")
        ) as mongo:
            with MongoClient(*address(mongo)) as stranger, pytest.raises(OperationFailure, match="authentic"):
                stranger.shop.orders.find_one()
            with MongoClient(*address(mongo), username="app", password="pw", authSource="shop") as client:
                assert client.shop.orders.count_documents({}) == 50
            with MongoClient(*address(mongo), username="root", password=password) as client:
                assert client.config.collections.find_one({"_id": "shop.orders"})
            mongo.get_wrapped_container().stop(timeout=60)
            assert password not in ending(mongo)[1]
        (tmp_path / "scripts/3-late.js").write_text("db.late.insertOne({})")

    with running(container(volumes=mounts[1:], env=variables), until_healthy=False) as refused:
        code, printed = ending(refused)
    assert code == 1 and "3-late.js cannot be run" in printed and "Starting" not in printed


def test_a_bad_plan_is_named_before_any_server_starts(container):
    with running(container(env={"SHARDLAB_PLAN": "colections: {}"}), until_healthy=False) as refused:
        code, printed = ending(refused)
    assert code == 1 and "SHARDLAB_PLAN" in printed and "colections" in printed and "Starting" not in printed


def test_an_unchanged_image_is_not_built_again(image):
    before = image_id(image)
    assert image_id(reports("image", "--cluster")["image"]) == before


def test_a_job_that_shares_only_dockers_socket_runs_natively(container):
    if not current_endpoint().startswith(("unix://", "http+unix://")):
        pytest.skip("The engine has no socket to share.")
    shared = Path(current_endpoint().partition("://")[2])
    job = container(
        entrypoint=["bash", "-c"],
        command=["shardlab up --runtime docker; shardlab up --profile ci --shards 1 && shardlab destroy"],
        volumes=[
            (str(shared), "/var/run/docker.sock", "rw"),
            (str(cache_folder() / "mongodb"), "/cache/mongodb", "ro"),
        ],
        env={"SHARDLAB_CACHE": "/cache", "SHARDLAB_HOME": "/tmp/home", "SHARDLAB_INITIAL_DATA": "off"},
        user=f"{os.getuid()}:{shared.stat().st_gid}",
        healthcheck={"test": ["NONE"]},
    ).with_tmpfs_mount("/cache", "mode=1777")
    with running(job, until_healthy=False):
        code, printed = ending(job)
    refusal, choice, *_ = printed.splitlines()
    assert "shares Docker's socket but not its network" in refusal and "--runtime native" in refusal
    assert choice.endswith("using native processes")
    assert code == 0 and "on native processes" in printed
