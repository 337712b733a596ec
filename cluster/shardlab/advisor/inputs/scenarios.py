"""Finding and checking a scenario file, and turning it into an experiment and its data."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec

from shardlab.advisor.inputs.experiment import (
    Experiment,
    RealCollection,
    check_keys,
    named_keys,
    safe_name,
)
from shardlab.advisor.inputs.sample import DEFAULT_SAMPLE, MAX_DOCUMENTS, MIN_DOCUMENTS, DocumentStream
from shardlab.advisor.inputs.scenario_format import Scenario
from shardlab.advisor.inputs.sources import file_source
from shardlab.advisor.inputs.spellings import sampled_fields
from shardlab.advisor.results import Listed
from shardlab.common.bundled import bundled_folder
from shardlab.common.connections import Namespace
from shardlab.common.wording import did_you_mean
from shardlab.common.yaml_files import read_yaml
from shardlab.data.generators import AnyGenerator, Choice, Constant, field_paths, generate
from shardlab.data.readers.records import ReadOptions
from shardlab.errors import ShardlabError, run_hint
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.workload.operation import Workload

DEFAULT_DOCUMENTS = 10_000


def built_in_scenarios() -> list[Listed]:
    return [Listed(name, _read(path).lesson, str(path)) for name, path in _built_in().items()]


def load_scenario(
    name_or_file: str,
    *,
    scale: float = 1,
    seed: int | None = None,
    options: ReadOptions | None = None,
    progress: Progress = SILENT,
) -> tuple[Experiment, DocumentStream]:
    if scale <= 0:
        raise ShardlabError(f"--scale must be above 0, not {scale:g}.")
    path = _find(name_or_file)
    scenario = _read(path)
    if seed is not None:
        scenario.seed = seed
    with _at(path):
        if bool(scenario.fields) == bool(scenario.data) or (scenario.data and scenario.backlog):
            raise ShardlabError("Give either `fields` (with any `backlog`) or a `data` file.")
        experiment = _experiment(scenario, path)
        _check_references(scenario, experiment)
        count, earlier = _sizes(scenario, scale)
        if not scenario.data:
            return experiment, _generated(scenario, path, count, earlier)
        with _at("`data`"):
            return experiment, file_source(
                path.parent / Path(scenario.data).expanduser(), count, options, progress
            )


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder("scenarios").glob("*.yaml"))}


def _find(name_or_file: str) -> Path:
    built_in, path = _built_in(), Path(name_or_file).expanduser()
    if name_or_file in built_in or path.exists():
        return built_in.get(name_or_file, path)
    raise ShardlabError(
        f"{name_or_file!r} is neither a file nor a built-in scenario.{did_you_mean(name_or_file, built_in)} "
        f"Built in: {', '.join(built_in)}. See: {run_hint('scenarios')}"
    )


def _read(path: Path) -> Scenario:
    try:
        return read_yaml(path, Scenario)
    except ShardlabError as error:
        # msgspec writes a mapping's key as [...], and here that key is the field's name.
        if "fields[...]" not in str(error):
            raise
        message, content = str(error), read_yaml(path, dict[str, Any])
        for name in _faulty_field(content["backlog"] if "`backlog." in message else content):
            message = message.replace("fields[...]", f"fields.{name}", 1)
        if "Invalid value" in message or "`type`" in message or "Expected `object`, got" in message:
            types = ", ".join(kind.__struct_config__.tag for kind in get_args(AnyGenerator))
            message += f" A field is written as {{type: TYPE, ...}}, where TYPE is one of {types}."
        raise ShardlabError(message) from error


def _faulty_field(parent: object) -> list[str]:
    """The path to the first field that is written wrongly, as ["address", "city"] for a nested one."""
    fields = parent.get("fields") if isinstance(parent, dict) else None
    if not isinstance(fields, dict):
        return []
    for name, field in fields.items():
        try:
            msgspec.convert(field, AnyGenerator, strict=False)
        except msgspec.ValidationError:
            return [name, *_faulty_field(field)]
    return []


@contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except ShardlabError as error:
        raise ShardlabError(f"{place}: {error}") from error


def _experiment(scenario: Scenario, path: Path) -> Experiment:
    name = scenario.name or path.stem
    with _at("`collection`"):
        namespace = Namespace.parse(scenario.collection or f"{safe_name(name)}.documents")
        if namespace.database.lower() in ("admin", "config", "local"):
            raise ShardlabError(f"The database {namespace.database} is MongoDB's own. Name another.")
    with _at("`keys`"):
        keys = _keys(scenario, namespace.database)
    with _at("`indexes`"):
        indexes = [Index.parse(spelling) for spelling in scenario.indexes]
    with _at("`unique`"):
        unique = [Index.parse(spelling, unique=True) for spelling in scenario.unique]
    options = {"timeseries": msgspec.to_builtins(scenario.timeseries)} if scenario.timeseries else {}
    shapes = [spelling.shape(str(namespace)) for spelling in (*scenario.queries, *scenario.updates)]
    return Experiment(
        title=name,
        owner=f"scenario {name}",
        lesson=scenario.lesson.strip(),
        database=namespace.database,
        keys=keys,
        destination=RealCollection(
            namespace, schema=CollectionSchema(options=options), to_create=bool(options)
        ),
        indexes=list({index.parts: index for index in indexes + unique}.values()),
        collection=str(namespace),
        workload=Workload(shapes=shapes),
        zones=scenario.zones,
        fresh_share=scenario.fresh_share,
        chunk_size_mb=scenario.chunk_size_mb,
        placement=scenario.placement,
        populated=scenario.populated,
        rebalance=scenario.rebalance,
        fleet=scenario.projection,
        expectations=scenario.expect,
        seed=scenario.seed,
    )


def _keys(scenario: Scenario, database: str) -> dict[str, ShardKey]:
    if isinstance(scenario.keys, list):
        keys = named_keys(map(ShardKey.parse, scenario.keys))
    else:
        keys = {name: ShardKey.parse(key) for name, key in scenario.keys.items()}
    if not keys:
        raise ShardlabError("Give at least one key.")
    for name in keys:
        Namespace.parse(f"{database}.{name}")
    check_keys(list(keys.values()))
    return keys


def _check_references(scenario: Scenario, experiment: Experiment) -> None:
    keys, operations = list(experiment.keys.values()), [*scenario.queries, *scenario.updates]
    names = [operation.name for operation in operations]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ShardlabError(f"`queries`: two are named {repeated[0]!r}. Give each a `name` of its own.")
    shards_of = {zone.name: zone.shards for zone in scenario.zones}
    if torn := [zone.name for zone in scenario.zones if zone.shards != shards_of[zone.name]]:
        raise ShardlabError(f"`zones`: the entries named {torn[0]!r} must all have the same `shards`.")
    for expectation in scenario.expect:
        if (key := expectation.named_key()) and key not in keys:
            raise ShardlabError(
                f"`expect`: {key} is not one of `keys`.{did_you_mean(str(key), map(str, keys))}"
            )
        if (query := expectation.query) is not None and query not in names:
            raise ShardlabError(f"`expect`: no query is named {query!r}.{did_you_mean(query, names)}")
    if (series := scenario.timeseries) and (scenario.unique or scenario.zones):
        raise ShardlabError("`timeseries` goes with neither `unique` nor `zones`.")
    if scenario.fields:
        if series:
            _check_fields(scenario, "timeseries", filter(None, (series.time_field, series.meta_field)))
        _check_fields(scenario, "keys", (field for key in keys for field in key.fields))
        _check_fields(
            scenario, "indexes", (field for index in experiment.indexes for field, _ in index.parts)
        )
        _check_fields(scenario, "zones", (field for zone in scenario.zones for field in zone.fields))
        _check_fields(scenario, "queries", sampled_fields([operation.filter for operation in operations]))
        if scenario.projection:
            _check_fields(scenario, "projection", [scenario.projection.field])


def _check_fields(scenario: Scenario, section: str, used: Iterable[str]) -> None:
    """Refuses a field that this section uses and that the scenario does not generate."""
    fields = (scenario.backlog.fields if scenario.backlog else {}) | scenario.fields
    if odd := [name for name in fields if "." in name]:
        raise ShardlabError(f"`fields`: {odd[0]!r} has a dot. For an embedded document, use `type: nested`.")
    known = ["_id", *field_paths(fields)]
    for field in used:
        inside_a_literal = isinstance(fields.get(field.partition(".")[0]), Choice | Constant)
        if field not in known and not inside_a_literal:
            raise ShardlabError(f"`{section}`: {field!r} is not one of `fields`.{did_you_mean(field, known)}")


def _sizes(scenario: Scenario, scale: float) -> tuple[int, int]:
    """The numbers of ordinary documents and of backlog documents."""
    wanted = scale * (scenario.documents or (DEFAULT_SAMPLE if scenario.data else DEFAULT_DOCUMENTS))
    # A backlog is there to be large, so a small scale does not shrink it.
    earlier = max(1, scale) * scenario.backlog.documents if scenario.backlog else 0
    if wanted < MIN_DOCUMENTS or wanted + earlier > MAX_DOCUMENTS:
        raise ShardlabError(
            f"At --scale {scale:g} this makes {wanted:,.10g} documents, and a run takes from {MIN_DOCUMENTS} "
            f"to {MAX_DOCUMENTS:,}, any backlog included. Change --scale or `documents`."
        )
    return round(wanted), round(earlier)


def _generated(scenario: Scenario, path: Path, count: int, earlier: int) -> DocumentStream:
    earlier_fields = scenario.fields | (scenario.backlog.fields if scenario.backlog else {})
    documents = itertools.chain(
        generate(earlier_fields, earlier, f"{scenario.seed}/backlog"),
        generate(scenario.fields, count, scenario.seed),
    )
    return DocumentStream(
        str(path), documents, sample=None, total=earlier + count, backlog=earlier, in_arrival_order=True
    )
