"""An encoder branch for a sentence. Its trace has a place for each word, so a key can recall one word alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.memory.encoders.encoder import Branch
from reconmem.memory.encoders.layers import TiedLayer

CODE_SIZE = 64
FADING_PLACES = 4  # words, over which the mark of being early in the sentence fades


class OrderLayer(TiedLayer):
    """Each word's code, beside the same code weighted by how early it comes. So a sum over places keeps order."""

    earliness: Tensor  # [place], from 1 towards −1

    def __init__(self, places: int) -> None:
        super().__init__()
        self.shape = (2 * CODE_SIZE, places)
        self.register_buffer("earliness", 2 * (-torch.arange(places) / FADING_PLACES).exp() - 1, persistent=False)

    def forward(self, below: Tensor) -> tuple[Tensor, None]:
        return torch.cat([below, below * self.earliness], 1), None

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        plain, weighted = units.chunk(2, 1)
        return plain.addcmul(weighted, self.earliness)


class WordBranch(Branch):
    """A word is a few hashed bytes, and its code is the sum of a fixed random vector for each. Zeros are no word."""

    learns = has_layout = False
    stored_as = torch.bfloat16
    table: Tensor  # [byte of the hash × its value, code]

    def __init__(self, shape: tuple[int, ...]) -> None:
        places, hashes = shape
        super().__init__(shape, [OrderLayer(places)])
        self.centre = self.spread = torch.zeros(0)
        table = F.pad(torch.randn(hashes, 255, CODE_SIZE) / hashes**0.5, (0, 0, 1, 0))
        self.register_buffer("table", table.flatten(0, 1))

    def fit_input(self, samples: Tensor) -> None:
        pass

    def normalise(self, raw: Tensor) -> Tensor:
        """Hashes [batch, place, byte], in 255ths, → codes [batch, code, place]"""
        rows = (255 * raw).round().long() + 256 * torch.arange(raw.shape[2], device=raw.device)
        return F.embedding(rows, self.table).sum(2).mT

    def embed(self, top: Tensor) -> Tensor:
        return top.sum(2)

    def read_out(self, reconstruction: Tensor, vocabulary: Tensor) -> Tensor:
        """The tied decoder's last step: how strongly [batch, place, word] each word [word, byte] is at each place."""
        return reconstruction.mT @ F.normalize(self.normalise(vocabulary.unsqueeze(0)), dim=1)
