"""Working reads: searches, cursors and the tally."""

import math

import pytest
import torch
from torch.testing import assert_close

from reconmem.memory.banks.addressing import AGE_GAIN, Addressing, Prior
from reconmem.memory.banks.contiguity import aged, focused
from reconmem.memory.banks.cursor import MOVES, Cursors
from reconmem.memory.banks.embeddings import EmbeddingMemory
from reconmem.memory.banks.readers import Readers
from reconmem.memory.banks.transitions import TransitionMemory
from reconmem.memory.encoders.layers import CODE_LENGTH
from reconmem.memory.encoders.raw import RawBranch
from reconmem.memory.encoders.transitions import Transition, TransitionEncoder

NO_CONTEXT, ONE_READER = torch.zeros(1, 1), torch.ones(1, 1, dtype=torch.bool)
LED_TO, FOLLOWED, ANYTHING, LINKED = range(4)


def filled(memory, memories):
    bank = memory.empty(1)
    for each in memories:
        bank.write(torch.as_tensor(each).float().view(1, -1), memory.eviction)
    return bank


def read(memory, bank, present, features, focus=None):
    focus = memory.no_focus(1) if focus is None else focus
    survey = memory.survey(bank, present.view(1, -1), NO_CONTEXT, torch.zeros(1, features), ~ONE_READER, focus)
    return memory.read(bank, Readers(ONE_READER), NO_CONTEXT, survey)


def after(observations, actions=None, rewards=None, extra=None):
    """A sharp `TransitionMemory`'s read on the last of `observations` [time, feature], and its heads' means."""
    time, features = observations.shape
    encoder = TransitionEncoder([RawBranch([False] * features)], action_size=2)
    encoder.gain.fill_(1)
    extra = torch.zeros(time, 0) if extra is None else extra
    memory = TransitionMemory(
        1, encoder, extra.shape[1], capacity=8, resemblance=50, eviction="fifo", holds_recalls=False
    )
    before, first = torch.cat([torch.zeros(1, features), observations[:-1]]), torch.eye(time)[:, :1]
    actions, rewards = (
        torch.zeros(time, size) if part is None else part for part, size in ((actions, 2), (rewards, 1))
    )
    steps = Transition(None, observations, None, before, before, actions, rewards, None, first)
    *past, present = torch.cat([memory.encode(steps), extra], 1)
    result = read(memory, filled(memory, past), present, features)
    return result, result.features[0, : 6 * memory.memory_size].view(6, -1) / CODE_LENGTH


def test_untrained_heads_find_what_led_to_the_present_and_what_followed_it():
    symbols = torch.eye(4)
    _, means = after(symbols[[0, 1, 2, 3, 1]])
    assert_close(means[LED_TO, 4:8], symbols[0])
    assert_close(means[FOLLOWED, :4], symbols[2])
    by_age = torch.tensor([4, 3, 2, 1]) ** -0.5
    assert_close(means[ANYTHING, :4], by_age / by_age.sum())


def test_one_memory_leads_to_another():
    """Facts link a to b, c to d, b to e and d to f. Asked about a, the second search weighs a-b and b-e alike."""
    a, b, c, d, e, f = torch.eye(6)
    _, means = after(torch.stack([a + b, c + d, b + e, d + f, a]))
    assert_close(means[LINKED, :6], (a + e) / 2 + b)


def test_extra_features_are_returned_but_do_not_steer_the_read():
    _, means = after(torch.eye(2)[[0, 1, 0]], extra=CODE_LENGTH * torch.tensor([[7.0], [1000], [1000]]))
    assert means[LED_TO, -1].item() == pytest.approx(7)


def test_the_tally_counts_each_action_and_what_it_paid_up_to_the_present():
    actions, rewards = (
        torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 0], [1, 0]]),
        torch.tensor([[0.0], [1], [-1], [1], [0]]),
    )
    result, _ = after(torch.ones(5, 1), actions, rewards)
    tries = torch.tensor([3.0, 1])
    expected = [tries.tanh(), tries.log1p(), (tries + 1).rsqrt(), 2 * torch.tensor([2, -1]) / (tries + 1)]
    assert_close(result.facts[0, :4], torch.stack(expected))
    assert_close(result.facts[0, 4 + LED_TO], torch.tensor([2, 1]) / 4)  # the past's actions, which all led here


def test_an_empty_bank_reads_as_zeros():
    assert not after(torch.ones(1, 2))[1].any()


def test_untrained_cursors_replay_backwards_from_a_surprise():
    time, surprise = torch.arange(9).unsqueeze(1), torch.ones(9, 1)
    surprise[4] = 10
    focus = Cursors(1)(torch.zeros(9, 1, 1), surprise, time == 0, oldest=time, focus=torch.zeros(1, 2, 12))
    assert (time[:, 0] - focus[:, 0, 0].argmax(1))[4:].tolist() == [4, 3, 2, 1, 0]
    assert focus[4:, 0, 0].amax(1).min() > 0.85


@pytest.mark.parametrize(("move", "age"), [("later", 2), ("same", 3), ("earlier", 4), ("present", 0), ("oldest", 5)])
def test_each_move_of_a_cursor_that_stood_on_age_2_a_step_ago(move, age):
    cursors, focus = Cursors(1), torch.eye(8)[None, [2, 2]]
    cursors.logits.data[:, MOVES.index(move)] = 100
    moved = cursors(torch.zeros(1, 1, 1), torch.ones(1, 1), ~ONE_READER, torch.tensor([[5]]), focus)
    assert_close(moved[0], torch.eye(8)[None, [age, age]])


def test_readers_pack_each_episodes_reads_in_order_of_time():
    readers = Readers(torch.tensor([[0, 0, 1], [1, 0, 0], [1, 0, 0]]).bool())
    assert readers.rows.tolist() == [3, 6, 2]
    assert readers.pack(readers.rows)[0].tolist() == [3, 6]
    assert torch.equal(readers.unpack(readers.pack(readers.rows)), readers.rows)


def embeddings(features, capacity, follows=False, tallies=False):
    return EmbeddingMemory(1, features, 0, capacity, "redundant", False, follows, tallies)


def test_a_read_of_embeddings_is_each_heads_weighted_mean_and_its_mismatch():
    memory = embeddings(2, capacity=4)
    memory.addressing = Addressing(1, 2, 4, [Prior(math.log(4), 0), Prior(1e-9, 1)])
    result = read(memory, filled(memory, [[10, 0], [0, 30]]), torch.tensor([1.0, 0]), 2)
    assert_close(result.features, torch.tensor([[8, 6, 10 / 3, 20, 7, 6]]))


@pytest.mark.parametrize(("move", "symbol"), [(0, 3), (1, 2), (2, 1), (3, 0)], ids=["next", "same", "before", "oldest"])
def test_a_read_of_embeddings_goes_on_from_the_last_one_however_many_steps_later(move, symbol):
    memory, symbols = embeddings(7, capacity=8, follows=True), torch.eye(7)
    memory.contiguity.pulls.data[:, move] = 100 / AGE_GAIN
    focus = focused(memory.no_focus(1), torch.tensor([0]), torch.eye(8)[None, [2, 2]], filled(memory, symbols[:5]).ages)
    result = read(memory, filled(memory, symbols), symbols[6], 7, aged(focus))
    assert_close(result.features[0, :14], symbols[symbol].repeat(2))


def test_the_tally_of_an_even_read_of_embeddings_is_the_sum_and_how_full_the_bank_is():
    memory = embeddings(2, capacity=4, tallies=True)
    memory.addressing = Addressing(1, 2, 4, [Prior(1e-9, 0)] * 2)
    result = read(memory, filled(memory, torch.eye(2)[[0, 1, 0]]), torch.ones(2), 2)
    assert_close(result.features[0, 6:], torch.tensor([2.0, 1, 2, 1, 1]))
