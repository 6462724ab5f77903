"""Go through memories in their order, forwards or backwards, as a Neural Turing Machine's head does by shifting."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.banks.addressing import AGE_GAIN

MOVES = ("later", "same", "earlier", "present", "oldest")
# Each cursor's first logits for the moves, and what a surprise adds to them. An untrained agent replays its episode
# backwards from the last surprise: reward alone is slow to find that, since only the first answer shows the way.
LOGITS = ((0, 0, 5, 0, 0), (2, 0, 0, 0, 0))
STARTLE = ((0, 0, 0, 2, 0), (0, 0, 0, 0, 0))
CURSORS = len(LOGITS)


class Cursors(nn.Module):
    """Each step, focus ← Σ gate × where each of the `MOVES` lands, whether or not the step reads.

    A focus [batch, cursor, age] holds weights by the age that the memories have on that step. Age 0 is the present.
    """

    def __init__(self, context_size: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(LOGITS) / AGE_GAIN)  # [cursor, move]
        self.startle = nn.Parameter(torch.tensor(STARTLE).float())
        self.steering = nn.Linear(context_size, self.logits.numel(), bias=False)
        nn.init.zeros_(self.steering.weight)

    def forward(self, context: Tensor, surprise: Tensor, starts: Tensor, oldest: Tensor, focus: Tensor) -> Tensor:
        """The focus [time, batch, cursor, age] on each step, after `focus` on the step before.

        context [time, batch, context], and [time, batch] of: `surprise`, how much the observation changed, where 1 is
        usual; `starts`, true on an episode's first step; `oldest`, the age of the oldest memory.
        """
        logits = self.steering(context).unflatten(2, self.logits.shape).add(self.logits, alpha=AGE_GAIN)
        gates = logits.addcmul(self.startle, surprise[..., None, None] - 1).softmax(3)
        moves = gates[..., :3] * ~starts[..., None, None]
        jumps = torch.cat([gates[..., 3:], gates[..., :3].sum(3, keepdim=True) * starts[..., None, None]], 3)
        targets = F.pad(oldest.clamp(max=focus.shape[2] - 1)[..., None, None], (1, 1)).expand_as(jumps)
        focuses = []
        for move, jump, target in zip(moves.unbind(), jumps.unbind(), targets.unbind(), strict=True):
            (later, same, earlier), older = move.split(1, 2), F.pad(focus, (2, -1))  # a step ages every memory by 1
            focus = (later * focus).addcmul_(same, older[..., 1:]).addcmul_(earlier, older[..., :-1])
            focuses.append(focus.scatter_add_(2, target, jump))
        return torch.stack(focuses)
