"""borrowed.json and audit.json, in which the first release noted the settings to put back."""

import msgspec

from shardlab.common.changes.records import Change, RunCommand, SetElectionTimeout, Step, address
from shardlab.errors import ShardlabError
from shardlab.lifecycle.state import State


class _Logging(msgspec.Struct):
    slow_milliseconds: int
    entry_kilobytes: int


class _OldNotes(msgspec.Struct):
    balancer_was_on: bool = False
    election_timeouts: dict[str, int] = {}
    usual: dict[str, _Logging] = {}


def adopt_old_notes(state: State) -> None:
    """Record each as a change that was left, so that it is undone like any other."""
    for path in (state.folder / "borrowed.json", state.folder / "audit.json"):
        try:
            noted = msgspec.json.decode(path.read_bytes(), type=_OldNotes)
        except FileNotFoundError:
            continue
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ShardlabError(
                f"{path} is damaged ({error}). It noted settings to put back: delete it, "
                "then check the balancer and the election timeouts."
            ) from error
        if noted.balancer_was_on:
            _record(state, "the stop of the balancer", RunCommand("admin", {"balancerStart": 1}))
        for name, milliseconds in noted.election_timeouts.items():
            _record(state, f"the election timeout of {name}", SetElectionTimeout(name, milliseconds))
        for name, usual in noted.usual.items():
            Change(
                what=f"the logging of every operation on {name}",
                undo=[
                    RunCommand("admin", {"setParameter": 1, "maxLogSizeKB": usual.entry_kilobytes}),
                    RunCommand("admin", {"profile": 0, "slowms": usual.slow_milliseconds}),
                ],
                addresses=[address(state.host, state.topology.ports.get(name))],
                in_memory=True,
                maker=None,
            ).save()
        path.unlink(missing_ok=True)


def _record(state: State, what: str, undo: Step) -> None:
    Change(what=what, undo=[undo], addresses=[], identity=state.id, maker=None).save()
