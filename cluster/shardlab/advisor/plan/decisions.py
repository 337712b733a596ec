"""Why the design is as it is: what it would carry with each decision made otherwise. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.judging.advice import SCALE, useful_shards
from shardlab.advisor.judging.limits import REFUSED
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, WORTH_A_COPY, Score
from shardlab.advisor.model.database import Choice, Design, Zones
from shardlab.advisor.plan.measuring import Measure
from shardlab.advisor.plan.results import Action, CollectionPlan, Expense, Group, OtherPlan, Problem, Speedup
from shardlab.advisor.results import ScalePoint
from shardlab.common.wording import size
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.rekeying.disk_space import resharding_bytes_per_shard

_INDEX_ENTRY_BYTES = 24  # Of each field: a typical value, and a part of the record's id.


class Decisions:
    def __init__(
        self, measure: Measure, design: Design, pinned: Mapping[str, ShardKey], present: Design
    ) -> None:
        self.measure, self.design, self.present, self._pinned = measure, design, present, pinned
        self.load, self.score = measure.load(design), measure.score(design)
        self.counts = sorted({*SCALE, measure.shards})

    def choice(self, name: str) -> Choice:
        return self.design.get(name, Choice())

    def scored(self, design: Design) -> OtherPlan:
        measure = self.measure
        curve = [Speedup(each, round(measure.load(design, each).speedup, 2)) for each in self.counts]
        limits = [
            f"{name}: {finding.text}"
            for name, each in design.items()
            if each.key and name in measure.advice
            for finding in measure.advice[name].of(each.key).limits
            if finding.severity == "problem"
        ]
        if (fullest := measure.database.stored(measure.load(design)).max()) > measure.most_stored:
            limits.append(
                f"One shard holds {size(fullest)} of {size(sum(measure.sizes.projected.values()))}."
            )
        return OtherPlan(speedup=curve, limits=limits)

    @cached_property
    def collections(self) -> list[CollectionPlan]:
        work = self.load.by_collection()
        return [self._collection(name, work[name].round(4).tolist()) for name in self.measure.sampled]

    @cached_property
    def blocked(self) -> dict[str, Problem]:
        """For each collection that a unique index or a refusal holds back, what lifting that would gain."""
        return {name: found for name in self.measure.advice if (found := self._blocked(name))}

    def groups(self) -> Iterator[Group]:
        """Those that zones keep together, and those whose keys only start alike."""
        for zones in dict.fromkeys(each.zones for each in self.design.values() if each.zones):
            members = {
                name: each.key for name, each in self.design.items() if each.zones == zones and each.key
            }
            field = Counter(key.fields[0] for key in members.values()).most_common(1)[0][0]
            apart = self._otherwise({name: Choice(key) for name, key in members.items()})
            reasons = [
                f"Zones keep each {field} on one shard, with the same range in every collection. Without "
                f"them the plan would carry {apart.speedup:.1f} times the load of one server.",
                "MongoDB places each collection's chunks on their own, so equal values share a shard "
                "only by luck.",
                f"The balancer cannot even out zones, and no {field} can outgrow its shard. "
                + (
                    "Run `apply` again after adding a shard."
                    if zones.hashed
                    else f"Plan again as new values of {field} come, and after adding a shard."
                ),
            ]
            fields = {name: key.fields[0] for name, key in members.items()}
            yield Group(fields=fields, zones=self.measure.shards, reasons=reasons)
        for link in self.measure.linking.links:
            fields = {
                name: field
                for name, field in link.members
                if (key := self.choice(name).key) and key.fields[0] == field
            }
            if len(fields) > 1 and not any(self.choice(name).zones for name in fields):
                text = (
                    f"MongoDB will not keep each {min(fields.values())} on one shard. That takes zones, "
                    "which would gain nothing here."
                )
                yield Group(fields=fields, zones=0, reasons=[text])

    def whole_scale(self) -> list[ScalePoint]:
        """Each of the three shares as if one shard were the busiest for every collection."""
        measure, points = self.measure, []
        demands = measure.database.demands
        asked = {
            name: sum(each.work for each in demands[name] if each.shape.kind != "insert")
            for name in measure.sampled
        }
        weights = dict.fromkeys(("busiest_writes", "peak_writes"), measure.sizes.growth) | dict.fromkeys(
            ("busiest_reads", "shards_per_read"), asked
        )
        for place, shards in enumerate(self.counts):
            shares = {}
            for figure, by in (weights | {"busiest_storage": measure.sizes.projected}).items():
                own = [
                    (getattr(each.scale[place], figure) if each.scale else 1) * by.get(each.collection, 0)
                    for each in self.collections
                ]
                shares[figure] = round(sum(own) / (sum(by.values()) or 1), 4)
            points.append(
                ScalePoint(
                    shards=shards, **shares, speedup=round(measure.load(self.design, shards).speedup, 2)
                )
            )
        return points

    def _otherwise(self, changes: Design) -> Score:
        return self.measure.score({**self.design, **changes})

    def _collection(self, name: str, work: list[float]) -> CollectionPlan:
        measure, choice, now = self.measure, self.choice(name), self.present.get(name, Choice()).key
        key, sampled, advice = choice.key, measure.sampled[name], measure.advice.get(name)
        action: Action = (
            "leave"
            if not key
            else "shard"
            if not now
            else "keep"
            if key == now
            else "refine"
            if key.extends(now)
            else "reshard"
        )
        why, reasons = self._why_sharded(name, key, action) if key else self._why_left(name)
        result = CollectionPlan(
            collection=name,
            action=action,
            key=key.document() if key else None,
            why=why,
            reasons=reasons,
            documents=sampled.documents,
            bytes=sampled.bytes,
            unenforced=[each.name for each in sampled.schema.unenforced(key)] if key else [],
            projected_bytes=measure.sizes.projected[name],
            present_key=now.document() if now else None,
            work_share=round(measure.work_share(name), 4),
            work_by_shard=work,
            cost=self._cost(name, key, action) if key and action != "keep" else None,
            gets_worse=list(self._worse(name)) if action == "reshard" else [],
        )
        if key and advice:
            zones = partial(measure.database.zone_layout, name, choice)
            result.scale = [advice.point(key, each, zones(each)) for each in self.counts]
            result.useful_shards = useful_shards(lambda each: advice.speedup(key, each, zones(each)))
            result.rating = advice.of(key).rating
            result.reasons += [each.text for each in advice.of(key).findings if each.severity != "note"]
            result.reasons += [advice.limits.first_limit(key).text]
        result.reasons += [f"These then ask more shards: {'; '.join(result.gets_worse)}."] * bool(
            result.gets_worse
        )
        return result

    def _why_sharded(self, name: str, key: ShardKey, action: Action) -> tuple[str, list[str]]:
        advice, share = self.measure.advice.get(name), self.measure.work_share(name)
        if advice is None:
            return "pinned", [
                "You pinned this key. With no documents it could not be rated, and counts as left."
            ]
        others = [
            Choice(each.key, zones)
            for each in advice.ranked[:1]
            if each.speedup
            for zones in self._zones_for(name, each.key)
        ]
        better = min(others, key=lambda each: self._otherwise({name: each}).order, default=Choice(key))
        best = self._otherwise({name: better})
        if name in self._pinned:
            if self.score.is_near(best):
                return "pinned", ["You pinned this key, and the model finds no better."]
            return "pinned, not the best", [
                f"With this key the plan carries {self.score.speedup:.1f} times the load of one server.",
                f"You pinned it, but the model prefers {better.key}, with {best.speedup:.1f}"
                + " and fewer limits broken" * (best[:2] < self.score[:2])
                + ".",
            ]
        if action == "keep":
            gain = (
                f"Under {better.key} the plan would carry {best.speedup:.1f} times the load of one server, "
                f"against {self.score.speedup:.1f}."
            )
            return "good enough", [
                f"{gain} That is not worth a copy of the collection."
                if best.speedup > self.score.speedup * ABOUT_EQUAL
                else "No other key does better."
            ]
        now = self.present.get(name, Choice())
        before = self._otherwise({name: now})
        if now.key and (
            broken := [each.text for each in advice.of(now.key).findings if each.severity == "problem"]
        ):
            return "present key fails", [
                f"Under its present key the plan carries {before.speedup:.1f} times the load of one server.",
                *broken,
            ]
        held = f"It takes {share:.0%} of the work, and reaches {size(self.measure.sizes.projected[name])}."
        if (
            before.limits > self.score.limits
            and not now.key
            and before.speedup * ABOUT_EQUAL >= self.score.speedup
        ):
            return "large", [f"{held} That is too much for the primary shard."]
        state = "Under its present key" if now.key else "With it left on one shard"
        return "busy", [
            f"{held} {state}, the plan would carry {before.speedup:.1f} times the load of one server, "
            f"not {self.score.speedup:.1f}."
        ]

    def _why_left(self, name: str) -> tuple[str, list[str]]:
        measure, advice = self.measure, self.measure.advice.get(name)
        share, held = measure.work_share(name), measure.sizes.projected[name]
        stays = f"It stays on one shard, with {share:.1%} of the work and {size(held)}."
        if obstacles := measure.schemas[name].obstacles(None, name=name):
            return obstacles[0].kind, [obstacles[0].reason, stays]
        if any(each.example.via == "out" for each in measure.database.demands[name]):
            return "written by $out", [
                "$out cannot write to a sharded collection. To shard it, use $merge.",
                stays,
            ]
        if blocked := self.blocked.get(name):
            why = "unique index" if blocked.kind == "limit" else "refused"
            return why, [blocked.effect, blocked.remedy, stays]
        if not measure.sampled[name].documents:
            return "empty", [
                "It has no documents to judge a key by. If production has some, pin a key with --key.",
                stays,
            ]
        if advice is None or (share * measure.shards < 1 / 4 and held < measure.most_stored / 4):
            return "small", [f"{stays} Sharding it would gain too little."]
        best = advice.ranked[0]
        if best.speedup is None:
            return "no possible key", [f"No key is possible. {best.findings[0].text}", stays]
        gain = self._otherwise({name: Choice(best.key)}).speedup
        text = (
            f"Under its best key, {best.key}, the plan would carry {gain:.1f} times the load of one server, "
            f"against {self.score.speedup:.1f}."
        )
        return "gains nothing", [
            text,
            *(each.text for each in best.findings if each.severity != "note"),
            stays,
        ]

    def _zones_for(self, name: str, key: ShardKey) -> Iterator[Zones | None]:
        yield None
        for zones in dict.fromkeys(each.zones for each in self.design.values() if each.zones):
            if key.parts[0] == (zones.link.field(name), "hashed" if zones.hashed else 1):
                yield zones

    def _blocked(self, name: str) -> Problem | None:
        measure, advice, key = self.measure, self.measure.advice[name], self.choice(name).key
        own = advice.of(key).score if key else Score(0, 0, 1)
        if name in self._pinned or (own.limits == 0 and own.speedup * WORTH_A_COPY > measure.shards):
            return None
        schema = measure.schemas[name]
        refused = [
            each
            for each in advice.ranked
            if each.speedup
            and each.score.refusals
            and not any(
                one.severity == "problem" and one.kind not in (REFUSED, "changes-key") for one in each.limits
            )
        ]
        freed = measure.without_unique_indexes(name).ranked[:1] if schema.binding_indexes else []
        options = [
            (measure.load({**self.design, name: Choice(each.key, zones)}), each)
            for each in (
                *(one for one in freed if one.speedup and schema.obstacles(one.key)),
                *refused[:1],
                *(one for one in refused if one.key.fields[0] in measure.linking.fields(name)),
            )
            for zones in self._zones_for(name, each.key)
        ]
        if not options:
            return None
        load, best = max(options, key=lambda each: each[0].speedup)
        fullest = measure.database.stored(self.load).max()
        relieves = (
            fullest > measure.most_stored and measure.database.stored(load).max() * ABOUT_EQUAL < fullest
        )
        if load.speedup <= self.score.speedup * ABOUT_EQUAL and not relieves:
            return None
        blocking = {each.index for each in schema.obstacles(best.key)}
        indexes = [each for each in schema.binding_indexes if each.name in blocking]
        refusals = [each.text for each in best.limits if each.kind == REFUSED]
        cause = (
            f"the unique index {' and '.join(each.name for each in indexes)} forbids it."
            if indexes
            else refusals[0]
        )
        remedies = [
            f"To keep {', '.join(each.fields)} unique, store each value as an _id in a collection of "
            "its own, in the "
            f"same transaction, and make {each.name} a plain index. Any simpler change to it loses that "
            "guarantee: MongoDB would accept the same value twice."
            for each in indexes
        ]
        shapes = [each.origin for each in measure.database.demands[name] if each.origin]
        return Problem(
            kind="limit" if indexes else "refused",
            subject=f"the key of {name}",
            count=round(sum(each.count for each in shapes)),
            share=min(
                1,
                sum(each.count for each in shapes)
                / (sum(each.count for each in measure.workload.shapes) or 1),
            ),
            evidence="modelled",
            effect=f"{best.key} would be a better key, but {cause}",
            remedy=" ".join(remedies) or "Change that operation so that MongoDB accepts it, and plan again.",
            speedup_if_cured=round(load.speedup, 2),
        ).sent_by(shapes)

    def _cost(self, name: str, key: ShardKey, action: Action) -> Expense:
        sampled, shards = self.measure.sampled[name], self.measure.shards
        held = (
            sampled.bytes
            if self.present or not self.measure.is_size_given
            else self.measure.sizes.projected[name]
        )
        entries = _INDEX_ENTRY_BYTES * sampled.documents * held // max(1, sampled.bytes)
        index = sampled.schema.index_to_build(key)
        built, others = (
            entries * len(key.parts) * bool(index),
            entries * sum(len(each.parts) for each in sampled.schema.all_indexes),
        )
        moved = {"shard": held - held // shards, "reshard": held}.get(action, 0)
        free = (
            resharding_bytes_per_shard(held, others + built, shards)
            if action == "reshard"
            else (built + (held + others) * bool(moved)) // shards
        )
        return Expense(
            indexes=[f"{name}: {index}"] * bool(index),
            index_bytes=built,
            moved_bytes=moved,
            free_bytes_per_shard=free,
        )

    def _worse(self, name: str) -> Iterator[str]:
        before = self.measure.load({**self.design, name: self.present[name]}).parts[name].visits.sum(axis=1)
        after = self.load.parts[name].visits.sum(axis=1)
        for place in np.flatnonzero(after >= 2 * before).tolist():
            yield title_of(self.measure.database.demands[name][place].shape)
