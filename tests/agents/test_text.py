"""Text, read word by word."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Noise, tiny

from reconmem import MemoryPPO, make_env
from reconmem.agents.sentences import recalled_words
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.envs.wrappers.text import encode_words

VOCABULARY = [f"w{number}" for number in range(500)]


def reader_of(length=60):
    return tiny(Noise(spaces.Text(length))).policy


def batch_of(policy, text):
    return flatten_observation([text], policy.reader.space)


def embedding(policy, text):
    return policy.agent.encoder(policy.reader.inputs(batch_of(policy, text))).embedding[0]


def test_an_unseen_sentence_is_recalled_word_for_word():
    policy, rng = reader_of(), np.random.default_rng(0)
    for _ in range(20):
        sentence = rng.choice(VOCABULARY, rng.integers(1, 13)).tolist()
        code = torch.randn(policy.agent.keys.code_size)
        recalled = recalled_words(policy, batch_of(policy, " ".join(sentence)), code, VOCABULARY)
        assert [word for word, _ in recalled] == sentence


def test_a_key_recalls_one_word_alone():
    policy = reader_of()
    code = torch.zeros(policy.agent.keys.code_size)
    code[policy.agent.keys.gates + 2] = 12
    words, strengths = zip(*recalled_words(policy, batch_of(policy, "w1 w2 w3 w4"), code, VOCABULARY), strict=True)
    assert (words[2], strengths) == ("w3", pytest.approx((0, 0, 1, 0), abs=1e-3))


def test_the_embedding_keeps_order_and_hardly_minds_case_or_punctuation():
    policy = reader_of()
    plain, swapped, written, other = (
        embedding(policy, text) for text in ("ada saw bo", "bo saw ada", "Ada saw bo.", "cy met di")
    )
    assert 0.2 < (plain - swapped).norm() / plain.norm() < 1
    assert 0 < (plain - written).norm() < 0.6 * (plain - other).norm()


def test_a_text_that_may_be_long_keeps_its_code_too():
    assert [part.kind for part in reader_of(60).reader.parts] == ["words"]
    policy, start = reader_of(10_000), "word " * 48
    assert not torch.equal(embedding(policy, start + "yes"), embedding(policy, start + "no"))
    assert not encode_words("", 3).any()


@pytest.mark.parametrize("legacy", [(), ("whole_texts",)])
def test_an_agent_takes_text_raw_or_adapted_and_trains_on_in_either_form(legacy):
    def make():
        return Noise(spaces.Dict(note=spaces.Text(20), count=spaces.Discrete(3)))

    tiny(make(), policy_kwargs={"legacy": legacy}).learn(16).save("reader")
    model = MemoryPPO.load("reader", gym.vector.SyncVectorEnv([make] * 2)).learn(16)
    raw, adapted = (model.assess(env.reset(seed=0)[0], deterministic=True) for env in (make(), make_env(make())))
    assert torch.equal(raw.distribution.probs, adapted.distribution.probs)
    assert bool(model.policy.reader.sentences) != bool(legacy)
