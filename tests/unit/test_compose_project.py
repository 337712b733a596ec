"""Writing a Compose project."""

import pytest
import yaml

from last_release import FIRST, check_out
from shardlab import ShardlabError
from shardlab.runtimes.compose.project import project_files, write_project
from shardlab.topology.spec import Spec
from support import ROOT, reports, shardlab


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def test_the_committed_project_is_current():
    assert files_in(ROOT / "compose") == project_files(Spec()), "Run: ./lab compose --out compose"


def test_any_shape_has_its_services_and_publishes_only_routers_on_loopback(tmp_path):
    shape = ["--shards", 3, "--members", 2, "--config-members", 1, "--routers", 2, "--port", 28000]
    project = reports("compose", "--out", tmp_path, *shape, "--mongo-version", "7.0")
    services = yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"]
    assert len(project["nodes"]) == 9 and list(services) == [*project["nodes"], "bootstrap", "ready"]
    assert [port for service in services.values() for port in service.get("ports", ())] == [
        "127.0.0.1:${SHARDLAB_PORT:-28000}:27017",
        "127.0.0.1:${SHARDLAB_PORT_2:-28001}:27017",
    ]
    assert project["uri"] == "mongodb://127.0.0.1:28000,127.0.0.1:28001/"
    assert services["shard3-b"]["image"] == "${SHARDLAB_IMAGE:-mongo:7.0}"


def test_a_new_shape_replaces_the_old_with_a_warning_about_its_data(tmp_path):
    write_project(tmp_path, {})
    (tmp_path / "compose.override.yaml").write_text("mine")
    result = shardlab("compose", "--out", tmp_path, "--profile", "ci")
    assert result.returncode == 0 and "down -v" in result.stderr
    assert files_in(tmp_path) == project_files(Spec(profile="ci")) | {"compose.override.yaml": "mine"}


@pytest.mark.parametrize("own", [{}, {"bootstrap/shardlab/errors.py": "mine"}])
def test_a_project_of_the_first_release_is_written_again_in_place(tmp_path, own):
    project = check_out(tmp_path, "compose", commit=FIRST) / "compose"
    for name, text in own.items():
        (project / name).write_text(text)
    write_project(project, {})
    assert files_in(project) == project_files(Spec()) | own


@pytest.mark.parametrize("name", ["compose.yaml", "docker-compose.yml", "bootstrap"])
def test_files_of_the_users_own_are_never_written_over(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ShardlabError, match="not written by shardlab"):
        write_project(tmp_path, {})
    assert files_in(tmp_path) == {name: "mine"}


@pytest.mark.parametrize("name", ["compose.yaml", "bootstrap/Dockerfile", "bootstrap/bootstrap.py"])
def test_an_edited_project_is_never_written_over(tmp_path, name):
    write_project(tmp_path, {})
    with (tmp_path / name).open("a") as file:
        file.write("name: mine\n")
    with pytest.raises(ShardlabError, match="has been edited"):
        write_project(tmp_path, {})
    assert (tmp_path / name).read_text().endswith("name: mine\n")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"auth": True}, "does not take --auth"),
        ({"bind": "0.0.0.0"}, "does not take --bind"),
        ({"image": "mongo}${HOME"}, "must name a Docker image"),
        ({"port": 65535, "routers": 2}, "leaves no room"),
    ],
)
def test_settings_that_a_project_cannot_hold_are_refused(tmp_path, settings, message):
    with pytest.raises(ShardlabError, match=message):
        write_project(tmp_path, settings)
    assert files_in(tmp_path) == {}
