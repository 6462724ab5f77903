"""A sentence as a unit key recalls it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reconmem.agents.models.reconstructive import ReconstructiveAgent
from reconmem.agents.networks.observations import Batch
from reconmem.agents.policy import MemoryPolicy
from reconmem.envs.wrappers.text import encode_words
from reconmem.memory.encoders.words import WordBranch


@torch.no_grad()
def recalled_words(
    policy: MemoryPolicy, observation: Batch, code: Tensor, vocabulary: Sequence[str]
) -> list[tuple[str, float]]:
    """What the key with `code` [code] recalls of the first text of `observation`, which is a batch of one.

    Each place gives the word of `vocabulary` that its reconstruction is most like, and its strength, from 0 to 1.
    """
    assert isinstance(policy.agent, ReconstructiveAgent)
    encoder, index = policy.agent.encoder, len(policy.reader.spatial)
    branch, inputs = encoder.branches[index], [part.to(policy.device) for part in policy.reader.inputs(observation)]
    assert isinstance(branch, WordBranch)
    length = int(inputs[index][0].any(1).sum())
    if not (length and vocabulary):
        return []
    reconstruction = encoder.decode(encoder(inputs).trace, policy.agent.keys(code.unsqueeze(0)))[index]
    known = torch.from_numpy(np.concatenate([encode_words(word, 1) for word in vocabulary])).to(policy.device)
    strengths, words = branch.read_out(reconstruction, known)[0, :length].max(1)
    shares = strengths / strengths.max().clamp(min=1e-30)
    return [(vocabulary[word], share) for word, share in zip(words.tolist(), shares.tolist(), strict=True)]
