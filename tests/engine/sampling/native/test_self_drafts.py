"""The model's own drafts change the number of full passes, and nothing else."""

import json
from dataclasses import replace

import pytest

import winnow
from native_runs import assert_same, drain, native, request
from winnow.sampling.native.capacity import Capacity, DraftView
from winnow.sampling.native.pages import PAGE
from winnow.sampling.native.short_tables import ShortTables
from winnow.stages import Draw
from winnow_kernels.paged_attention import PagedAttention

pytestmark = pytest.mark.any_device

VIEW = DraftView(chosen=3, latest=1)  # 94 tokens at most
DIGITS = "".join(str(n * n) for n in range(1000))  # a token each
PROMPTS = [DIGITS[:400], DIGITS[500:833], DIGITS[900:960]]
PLAIN = Capacity(8, 400, 1, 2048, (), VIEW)
AS_ON_A_GPU = Capacity(8, 400, 8, 2048, (4, 8), VIEW)
CAPACITIES = {
    "not padded": PLAIN,
    "as on a GPU": AS_ON_A_GPU,
    "refills": Capacity(2, 400, 2, 2048, (2,), VIEW),
    "preempts": Capacity(8, 31, 1, 2048, (4, 8), VIEW),
}


def requests(tokens=20, **options):
    filters = [{"temperature": 0.6, "top_p": 0.95}, {"temperature": 0}, {"top_k": 20}]
    return [
        request(str(at), prompt, 2, 7 * at, max_tokens=tokens + 3 * at, **own | options)
        for at, (prompt, own) in enumerate(zip(PROMPTS, filters, strict=True))
    ]


def both(folder, capacity, run, **engine):
    """The sampler that drafted, once it has given what one without drafts does."""
    sampler = native(folder, capacity, draft="self", **engine)
    assert_same(run(sampler), run(native(folder, PLAIN, **engine)))
    tokens, reads = sampler.info.tokens_and_reads
    assert tokens > 1.3 * reads
    return sampler


@pytest.mark.parametrize("capacity", CAPACITIES)
def test_samples_are_the_same(tiny_model, capacity):
    asked = requests()
    if capacity == "preempts":  # two samples start, and outgrow the cache
        asked = [request("p", PROMPTS[0], 2, temperature=0.6, max_tokens=56)]
    sampler = both(tiny_model(), CAPACITIES[capacity], lambda one: drain(one, asked))
    assert 0.2 < sampler._decoder._policy.agreement < 0.95  # so drafts were rejected too
    assert (sampler._decoder.scheduler.preemptions > 0) == (capacity == "preempts")


def test_samples_are_the_same_with_the_real_view_and_up_to_the_end_of_the_context(tiny_model):
    assert DraftView().tokens <= 700
    capacity = replace(AS_ON_A_GPU, draft_view=DraftView())
    asked = [request("p", DIGITS[:2400], 2, temperature=0.6)]
    both(tiny_model(), capacity, lambda one: drain(one, asked), max_model_len=2432)


@pytest.mark.parametrize("window", [20, 150, 250])  # within a short table, beyond it, and chosen in
def test_samples_are_the_same_with_a_sliding_window(tiny_model, window):
    sliding = {"use_sliding_window": True, "sliding_window": window, "max_window_layers": 1}
    both(tiny_model("qwen3", **sliding), AS_ON_A_GPU, lambda one: drain(one, requests()))


def test_samples_are_the_same_with_an_fp8_cache(tiny_model):
    both(tiny_model(), AS_ON_A_GPU, lambda one: drain(one, requests()), kv_cache_dtype="fp8")


def test_a_stop_string_cuts_at_the_same_place(tiny_model):
    def run(sampler):
        found = drain(sampler, requests(30, stop=("er", "so", "7")))
        assert sum(one.finish_reason == "stop" for one in found.values()) >= 2
        return found

    both(tiny_model(), AS_ON_A_GPU, run)


def test_a_thinking_budget_closes_the_thinking_at_the_same_place(tiny_model):
    def run(sampler):
        asked = [replace(r, prompt=f"{r.prompt}<think>") for r in requests(thinking_token_budget=7)]
        found = drain(sampler, asked)
        assert all(one.reasoning and one.text for one in found.values())
        return found

    both(tiny_model(special=("<think>", "</think>")), AS_ON_A_GPU, run)


def test_a_later_turn_goes_on_from_true_keys_and_values(tiny_model):
    def run(sampler):
        first = [replace(one, resumable=True) for one in requests(15)]
        sampler.submit(first)
        turns = {(one.problem_id, one.index): one for one in sampler.collect(600)}
        for asked in first:
            had = [[*turns[asked.problem_id, at].token_ids[:-1], 40, 41, 42] for at in range(2)]
            draws = [
                Draw(at, at, None, ids, [0] * len(ids), len(ids)) for at, ids in enumerate(had)
            ]
            longer = replace(asked.decoding, max_tokens=40)
            sampler.submit([replace(asked, draws=draws, decoding=longer)])
        return {(one.problem_id, one.index): one for one in sampler.collect(600)}

    both(tiny_model(), AS_ON_A_GPU, run)


def test_a_draft_is_always_right_while_it_reads_the_whole_cache(tiny_model):
    sampler = native(tiny_model(), replace(AS_ON_A_GPU, draft_view=DraftView()), draft="self")
    drain(sampler, requests(42))
    tokens, reads = sampler.info.tokens_and_reads
    assert tokens / reads > 6
    assert sampler._decoder._policy._rejected == 0


def test_a_draft_pass_reads_the_pages_that_its_own_sample_attended_to(tiny_model, monkeypatch):
    """Each sample's scores favour pages of its own, and the batch's order changes as they end."""
    twin, fill, checked = PagedAttention.scoring_twin, ShortTables.fill, []

    def favoured(first_page):
        return 2 + int(first_page) % 7

    def scoring(attention, *arguments):
        out, scores = twin(attention, *arguments)
        for sample, pages in enumerate(attention._table):
            scores[sample, favoured(pages[0]) :][:2] = 1e6
        return out, scores

    def checking_fill(tables, samples):
        fill(tables, samples)
        for sample in samples["alive"].nonzero()[:, 0]:
            pages, last = tables._table[sample].tolist(), int(samples["position"][sample]) // PAGE
            at = favoured(pages[0]) if samples["has_chosen"][sample] else last - 3
            for table in tables._tables[:, sample].tolist():
                assert set(table[:3]) == {pages[0], *pages[at : at + 2]}
                assert table[3:] == pages[last - 1 : last + 2]
            checked.append(bool(samples["has_chosen"][sample]))

    monkeypatch.setattr(PagedAttention, "scoring", scoring)
    monkeypatch.setattr(ShortTables, "fill", checking_fill)
    asked = [request(str(n), DIGITS[n : n + 300], max_tokens=8 + n % 5 * 4) for n in range(7)]
    drain(native(tiny_model(), replace(PLAIN, slots=3), draft="self"), asked)
    assert checked.count(False) == 7 < checked.count(True)  # none after a prefill


def test_the_manifest_has_the_tokens_a_full_read(tiny_model, tmp_path):
    settings = {"model": tiny_model(), "n": 2, "max_tokens": 21, "in_process": True}
    figures = []
    for draft in ("off", "self"):
        winnow.run([{"problem": "1 + 1"}], out=tmp_path / draft, draft=draft, **settings)
        (session,) = json.loads((tmp_path / draft / "manifest.json").read_text())["sessions"]
        figures.append(session["tokens_a_full_read"])
    assert figures[0] == 1
    assert 6 < figures[1] <= 16
