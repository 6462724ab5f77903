import torch

from reconmem.memory.bank import Bank


def filled(embeddings, capacity):
    bank = Bank.empty(1, capacity, embeddings.shape[1])
    for embedding in embeddings:
        bank.write(embedding[None])
    return bank


def test_free_slots_fill_first_and_ages_count_up():
    bank = filled(torch.eye(3), capacity=4)
    assert bank.ages.tolist() == [[3, 2, 1, 0]]
    assert bank.occupancy().tolist() == [0.75]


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


def test_episodes_in_a_batch_are_independent():
    streams = torch.randn(2, 30, 3)
    bank = Bank.empty(2, 5, 3)
    for embeddings in streams.unbind(1):
        bank.write(embeddings)
    for row, stream in enumerate(streams):
        assert torch.equal(bank.embeddings[row], filled(stream, capacity=5).embeddings[0])
