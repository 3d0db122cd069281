import pytest
import torch

from winnow_kernels import ngrams
from winnow_kernels.ngrams import CONTEXT, Ngrams


def read(table, text, scopes=(1, 1, 0), drawn=True):
    """Learn a text a token at a time. Gives its last context, and the scopes, as one row."""
    device = table.entries.device
    tokens, scopes = (
        torch.tensor([0] * CONTEXT + text, device=device),
        torch.tensor([scopes], device=device),
    )
    for window in tokens.unfold(0, CONTEXT + 1, 1)[:, None]:
        real = torch.tensor([True], device=device) if drawn else None
        ngrams.learn(table, window[:, :-1].flip(1), scopes, window[:, -1], real)
    return tokens[None, -CONTEXT:].flip(1), scopes


def empty(size=1 << 14):
    return Ngrams.empty(size, torch.device("cpu"))


def test_a_draft_follows_the_commonest_continuation_of_a_long_context():
    table, first, second = empty(), [1, 2, 3, 4, 5, 6], [7, 8, 9, 6]
    read(table, [*first, 10, 11] * 3 + [*first, 20, 21] + [*second, 30, 31] * 2, drawn=False)
    tokens, chances = ngrams.propose(table, *read(table, first, drawn=False), 2)
    assert tokens.tolist() == [[10, 11]]
    assert 0.1 < chances[0, 1] < chances[0, 0] < 1
    assert ngrams.propose(table, *read(table, second, drawn=False), 2)[0].tolist() == [[30, 31]]


def test_its_own_text_counts_more_than_a_siblings_and_that_more_than_a_strangers():
    chances = []
    for scopes in [(1, 1, 0), (2, 1, 0), (3, 3, 0), (4, 4, 4)]:
        table = empty()
        read(table, list(range(100, 120)), drawn=False)
        tokens, chance = ngrams.propose(table, *read(table, [100, 101, 102, 103], scopes, False), 1)
        assert tokens.item() == 104 or scopes == (4, 4, 4)
        chances.append(chance.item())
    assert chances[0] > chances[1] > chances[2] > chances[3] == 0


def test_chances_fall_where_drafts_are_not_taken():
    table, noise = empty(), torch.randint(1, 30, (600,), generator=torch.manual_seed(0)).tolist()
    untaught = empty()
    context = read(untaught, noise, drawn=False)
    read(table, noise)
    assert table.entries.equal(untaught.entries)
    assert ngrams.propose(table, *context, 1)[1] < ngrams.propose(untaught, *context, 1)[1] / 2


def test_rows_that_were_not_kept_teach_nothing():
    table = empty()
    context, scopes = read(table, [1, 2, 1, 2, 1])
    before = table.entries[:-1].clone(), table.weights.clone()
    ngrams.learn(table, context, scopes, torch.tensor([7]), torch.tensor([False]))
    assert table.entries[:-1].equal(before[0])
    assert table.weights.equal(before[1])


@pytest.mark.parametrize("size", [64, 1 << 14], ids=["overfull", "roomy"])
def test_the_kernels_are_their_twins(device, size):
    table, largest = Ngrams.empty(size, device), 2**24 - 1
    texts = [[5] * 300, (largest - torch.randint(3, (200,))).tolist(), [9]]
    rows = [read(table, text, (2**63 - 1 - n, n, 0)) for n, text in enumerate(texts)]
    inputs = (table, *map(torch.cat, zip(*rows, strict=True)))
    torch.testing.assert_close(ngrams.look_up_triton(*inputs), ngrams.look_up_torch(*inputs))
    torch.testing.assert_close(ngrams.propose_triton(*inputs, 3), ngrams.propose_torch(*inputs, 3))
