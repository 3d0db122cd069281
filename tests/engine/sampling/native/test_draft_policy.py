"""What `--draft auto` picks, by the costs that it is given."""

from dataclasses import replace

import numpy as np
import pytest

from winnow.sampling.native.draft_policy import (
    CHANCES,
    NGRAM_DEPTH,
    SELF_DEPTH,
    DraftPolicy,
    StepCosts,
    StepPlan,
)

# An 8B model on an H100: the weights take 6 ms, which hides the arithmetic of 256 rows.
SECONDS = {rows: max(6e-3, rows * 24e-6) for rows in (8, 32, 64, 128, 256, 384, 512, 1024)}
DRAFTING = {rows: seconds + 2e-4 for rows, seconds in SECONDS.items() if rows <= 512}
NGRAMS_ONLY = StepCosts(SECONDS, DRAFTING, cached_token=5e-8)
H100 = replace(NGRAMS_ONLY, draft=DRAFTING, verify=DRAFTING, verified_token=5e-8)
TYPICAL, USELESS = np.full(len(CHANCES), 0.1), np.zeros(len(CHANCES))
LONG = (30, 30 * 12_000)


def policy(counts=TYPICAL, costs=H100, mode="auto", agreement=0.94):
    policy = DraftPolicy(mode, costs, 686)
    for _ in range(200):
        policy.saw_chances(counts)
    policy.saw_verified(10**6 * agreement, 10**6 * (1 - agreement))
    return policy


def test_auto_spends_only_spare_arithmetic():
    auto = policy(2 * TYPICAL, NGRAMS_ONLY)
    assert auto.plan(*LONG).rows == 128  # all that it can propose
    assert auto.plan(3, 3 * 500).rows == 32  # the tail
    assert auto.plan(200, 200 * 100).rows == 256
    assert auto.plan(250, 250 * 4000).rows == 512  # the cache's bytes now outweigh more rows
    assert auto.plan(1000, 1000 * 500) == StepPlan(1024)
    assert policy(mode="off").plan(*LONG) == StepPlan(32)


def test_auto_stops_where_drafts_are_not_taken_and_tries_again_now_and_then():
    auto, drafted = policy(USELESS, NGRAMS_ONLY), []
    for _ in range(170):
        drafted.append(auto.plan(*LONG).least_chance is not None)
        if drafted[-1]:
            auto.saw_chances(USELESS)
    assert sum(drafted) == 10


def test_on_a_cpu_auto_asks_more_of_a_draft_as_the_batch_grows_and_runs_no_draft_pass():
    auto = policy(2 * TYPICAL, StepCosts(), agreement=0.999)
    plans = [auto.plan(n, n * 30_000) for n in (1, 4, 32, 128)]
    alone, few, many, full = (plan.least_chance for plan in plans)
    assert 0.05 < alone < few < many < 1
    assert full is None
    assert not any(plan.draft_passes for plan in plans)


def test_the_better_the_model_drafts_the_deeper_it_does():
    passes = [policy(agreement=a).plan(*LONG).draft_passes for a in (0.5, 0.85, 0.92, 0.98)]
    assert 0 == passes[0] < passes[1] < passes[2] < passes[3]


@pytest.mark.parametrize(
    ("samples", "context", "costs"),
    [
        (100, 600, H100),
        (60, 1500, H100),
        (2, 20_000, H100),  # the weights take most of a step
        (200, 2000, H100),  # no pass has rows for so many drafts
        (30, 12_000, replace(H100, verified_token=20e-8)),  # this GPU verifies slowly
    ],
)
def test_auto_runs_no_draft_pass_and_keeps_no_pages_for_one_where_it_saves_little(
    samples, context, costs
):
    auto, alone = policy(costs=costs), policy(costs=NGRAMS_ONLY)
    assert auto.depth(samples, samples * context) == NGRAM_DEPTH
    assert auto.plan(samples, samples * context) == alone.plan(samples, samples * context)


def test_a_plan_stays_within_the_pages_that_were_reserved():
    auto = policy()
    assert auto.depth(*LONG) == SELF_DEPTH
    assert auto.plan(*LONG, NGRAM_DEPTH).draft_passes == 0
    assert auto.plan(*LONG, 0) == StepPlan(32)


def test_a_model_that_drafts_badly_is_tried_again_but_seldom():
    auto, tries = DraftPolicy("auto", H100, 686), 0
    for _ in range(1000):
        if auto.plan(*LONG).draft_passes:
            tries += 1
            auto.saw_verified(240, 240)  # eight steps at an agreement of a half
    assert 2 <= tries <= 6


def test_self_is_forced_wherever_its_rows_fit():
    forced = policy(mode="self", agreement=0.1)
    assert forced.plan(3, 30) == StepPlan(32, 0.125, 6, 8)
    assert forced.plan(200, 2000).draft_passes == 0
