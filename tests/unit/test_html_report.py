import re
from html.parser import HTMLParser

import pytest
from msgspec.structs import replace

from shardlab.advisor import results
from shardlab.errors import ShardlabError
from shardlab.reports.html import write_comparison
from shardlab.reports.html.page import percent

HOSTILE = '</title></svg><script>alert(1)</script><img src=x onerror="alert(2)"> {{ 7*7 }} &amp; ]]>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.elements, self.text, self.chart_text = [], "", ""
        self._in_chart = False
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._in_chart |= tag == "svg"

    def handle_endtag(self, tag):
        self._in_chart &= tag != "svg"

    def handle_data(self, data):
        self.text += data
        self.chart_text += data if self._in_chart else ""

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


def comparison(word="device", shards=("shard1", "shard2")):
    """A result with `word` in every place that can hold a user's text."""
    first, second = shards
    counts = {first: 300, second: 100}
    candidate = results.Candidate(
        key={word: 1, "ts": 1},
        label=f"{word}:1,ts:1",
        collection=f"lab.{word}",
        rating="good",
        penalty=0.1,
        findings=[word],
        finding_details=[results.Finding("hot-shard", "warning", word)],
        documents=400,
        profile=results.KeyProfile(
            cardinality=1234,
            unhashed_cardinality=1234,
            top_value=word,
            top_share=0.25,
            top_bytes=10,
            monotonicity=-0.001,
            write_points=9,
            missing_share=0,
        ),
        fresh_writes=counts,
        writes_over_time=[{first: 100, second: 100}, {first: 200, second: 0}],
        stored_documents=counts,
        stored_bytes=counts,
        chunks=[
            results.ChunkSpan(shard=first, min="MinKey", max=word, documents=300, bytes=3000, jumbo=True),
            results.ChunkSpan(shard=second, min=word, max="MaxKey", documents=100, bytes=1000, jumbo=False),
        ],
        jumbo_chunks=1,
        jumbo_at_bytes=None,
        splits_by_hand=1,
        moves_by_hand=1,
        migrations=None,
        queries=[
            results.QueryCost(
                name=word,
                filter=f"{{{word}}}",
                weight=1,
                targeted=False,
                shards=2,
                shard_names=list(shards),
                returned=10,
                docs_examined=60_000,
                in_memory_sort=True,
            )
        ],
        zones=[results.ZoneCheck(zone=word, shards=[first], documents=3, misplaced=0)],
        projection=results.KeyProjection(writes_per_second={first: 7.0}, days_to_outgrow_chunk=118.2),
    )
    impossible = replace(
        candidate,
        key={"tags": 1},
        label="tags:1",
        rating="impossible",
        findings=["tags holds arrays"],
        profile=None,
        writes_over_time=[],
        chunks=[],
        queries=[],
        projection=None,
    )
    return results.Comparison(
        title=word,
        lesson=word,
        recommended=candidate.key,
        verdict=f"Shard on {word}.",
        reasons=[word],
        candidates=[candidate, impossible],
        commands=[results.CommandText("mongosh", f"sh.shardCollection({word})")],
        projection=results.Projection(
            label=word, field=word, sources=9, every_seconds=1, writes_per_second=9
        ),
        expectations=[results.Outcome(word, word, False)],
        notes=[word],
        server_version="8.0.0",
        shards=list(shards),
        documents=400,
        fresh_documents=400,
        source_documents=4000,
        seed=1,
    )


@pytest.fixture
def render(tmp_path):
    def render(result):
        write_comparison(result, tmp_path / "new folder" / "report.html")
        return Page(tmp_path / "new folder" / "report.html")

    return render


def test_the_verdict_comes_first_and_the_commands_follow_the_evidence(render):
    page = render(comparison())
    sections = [section["id"] for section in page.all("section")]
    assert sections[:6] == ["verdict", "candidates", "writes", "chunks", "routing", "commands"]
    for fact in ("Shard on device.", "75% on the busiest", "scatter-gather", "60,000", "in 118 days"):
        assert fact in page.text
    assert "tags holds arrays" in page.text and "sampled from 4,000" in page.text


def test_bars_are_as_tall_as_their_counts(render):
    page = render(comparison())
    heights = [float(rect["height"]) for rect in page.all("rect") if "background" not in rect["class"]]
    writes, chunks = heights[:3], heights[3:]
    assert [height / writes[0] for height in writes] == pytest.approx([1, 2, 1])
    assert chunks[0] / chunks[1] == pytest.approx(3)
    assert sum("stroke" in group.get("style", "") for group in page.all("g")) == 1


def test_the_page_runs_and_fetches_nothing(render):
    page = render(comparison())
    assert len(page.all("svg")) == 2
    assert not re.search(r"https?:|//|url\(|@import|<script|<link|\b(src|href)=", page.source)


def test_users_values_stay_text_in_the_page_and_its_charts(render):
    tame, hostile = render(comparison()), render(comparison(HOSTILE, (HOSTILE, "b")))
    assert [(tag, list(attributes)) for tag, attributes in hostile.elements] == [
        (tag, list(attributes)) for tag, attributes in tame.elements
    ]
    assert f"Shard on {HOSTILE}." in hostile.text
    assert f"from {HOSTILE}" in hostile.chart_text


def test_characters_that_no_page_can_hold_are_spelled_out(render):
    page = render(comparison("a\x00\x1b\ufffe\ud800é"))
    assert "from a\\x00\\x1b\ufffd\ufffdé" in page.chart_text
    assert "\x00" not in page.source and "\x1b" not in page.source


def test_no_good_key_leaves_out_the_commands(render):
    result = comparison()
    page = render(replace(result, recommended=None, commands=[], candidates=result.candidates[1:]))
    assert page.all("section")[0]["class"] == "verdict poor"
    assert not page.all("svg") and "Apply the key" not in page.text


def test_a_key_with_nothing_to_draw_still_has_its_card(render):
    result = comparison()
    bare = replace(result.candidates[0], writes_over_time=[], chunks=[], fresh_writes={})
    assert render(replace(result, candidates=[bare])).chart_text.count("Nothing to show") == 2


def test_the_same_fields_in_another_order_are_not_the_winner(render):
    assert "best" in render(comparison()).text
    assert "best" not in render(replace(comparison(), recommended={"ts": 1, "device": 1})).text


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(ShardlabError, match=f"Cannot write the report to {tmp_path}"):
        write_comparison(comparison(), tmp_path)


def test_a_share_is_never_rounded_to_none_or_all():
    assert [percent(share) for share in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
