import pytest
import torch

from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.eviction import EVICTIONS, LeastWanted, MostRedundant


def filled(embeddings, capacity, eviction=None):
    bank = Bank.empty(1, capacity, embeddings.shape[1])
    for embedding in embeddings:
        bank.write(embedding[None], eviction or MostRedundant())
    return bank


def test_free_slots_fill_first_and_ages_count_up():
    bank = filled(torch.eye(3), capacity=4)
    assert bank.ages.tolist() == [[3, 2, 1, 0]]


def test_a_dull_corridor_does_not_evict_the_cue():
    cue, corridor = torch.eye(2)
    bank = filled(torch.stack([cue, *[corridor] * 1000]), capacity=4)
    assert sorted(bank.ages[0].tolist()) == [1, 2, 3, 1001]
    assert torch.equal(bank.embeddings[0, bank.ages.argmax()], cue)


def test_recent_symbols_stay_readable_by_age_however_they_repeat():
    symbols = torch.eye(4)[torch.randint(4, (200,))]
    bank = filled(symbols, capacity=16)
    for age in range(1, 9):
        assert torch.equal(bank.embeddings[bank.ages == age], symbols[None, -age])


def test_distinct_memories_leave_oldest_first():
    assert sorted(filled(torch.eye(10), capacity=4).ages[0].tolist()) == [1, 2, 3, 4]


def test_an_anchored_bank_keeps_the_first_memory_and_the_newest():
    assert sorted(filled(torch.ones(10, 1), 4, EVICTIONS["anchored"]()).ages[0].tolist()) == [1, 2, 3, 10]


def test_episodes_in_a_batch_are_independent():
    streams = torch.randn(2, 30, 3)
    bank = Bank.empty(2, 5, 3)
    for embeddings in streams.unbind(1):
        bank.write(embeddings, MostRedundant())
    for row, stream in enumerate(streams):
        assert torch.equal(bank.embeddings[row], filled(stream, capacity=5).embeddings[0])


@pytest.mark.parametrize(("name", "kept"), [("fifo", [1, 2, 3]), ("lru", [0, 2, 3])])
def test_a_read_saves_a_memory_from_lru_but_not_from_fifo(name, kept):
    eviction = EVICTIONS[name]()
    bank = filled(torch.eye(4)[:3], 3, eviction)
    bank.mark_read(torch.tensor([0]), torch.tensor([[[0.6, 0.3, 0.1]]]))
    bank.write(torch.eye(4)[3:], eviction)
    assert sorted(bank.embeddings[0].argmax(1).tolist()) == kept


@pytest.mark.parametrize("wanted", [0, 1])
def test_learned_eviction_keeps_the_kind_of_memory_that_gets_read(wanted):
    eviction, rows = LeastWanted(2), torch.tensor([0])
    optimiser = torch.optim.Adam(eviction.parameters(), 0.03)
    bank = filled(torch.eye(2), 3, eviction)
    for _ in range(30):
        optimiser.zero_grad()
        eviction.loss(bank, rows, torch.eye(3)[wanted].view(1, 1, 3)).sum().backward()
        optimiser.step()
    stream = torch.eye(2)[[wanted, wanted] + [1 - wanted] * 20]
    assert sorted(filled(stream, 3, eviction).ages[0].tolist()) == [1, 21, 22]


def test_what_is_written_back_is_marked_and_ages_nothing():
    bank = Bank.empty(2, 3, 1)
    bank.write(torch.ones(2, 1), MostRedundant())
    bank.write_back(torch.tensor([1]), torch.full((1, 1), 5.0), MostRedundant())
    assert bank.ages.tolist() == [[1, 0, 0], [1, 1, 0]]
    assert bank.share_recalled(torch.arange(2), torch.tensor([0.75, 0.25, 0]).expand(2, 1, 3)).tolist() == [[0], [0.25]]


@pytest.mark.parametrize("name", ["redundant", "fifo", "anchored"])
@pytest.mark.parametrize("seed", range(5))
def test_an_unrolled_bank_shows_each_step_what_the_live_one_held(name, seed):
    torch.manual_seed(seed)
    bank, eviction, written, forgets = (
        Bank.empty(3, 4, 2),
        EVICTIONS[name](),
        torch.randn(9, 3, 2),
        torch.rand(9, 3) < 0.15,
    )
    for embeddings in torch.randn(seed * 2, 3, 2):
        bank.write(embeddings, eviction)

    def contents(bank, row):
        embeddings, ages, *_ = bank.select(torch.tensor([row]))
        return sorted(zip(ages[ages > 0].tolist(), embeddings[ages > 0].tolist(), strict=True))

    before, held, slots = Bank(*map(torch.clone, bank)), [], []
    for embeddings, starts in zip(written, forgets, strict=True):
        bank.forget(starts.nonzero().squeeze(1))
        held += [contents(bank, row) for row in range(3)]
        slots.append(bank.write(embeddings, eviction))
    unrolled = before.unrolled(written, torch.stack(slots), forgets)
    assert [contents(unrolled, row) for row in range(27)] == held
