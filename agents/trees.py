"""Work on all the tensors in nested tuples at once. Agents' states and percepts are such trees."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor


def tree_map[Tree](function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    node: Any = tree
    if isinstance(node, Tensor):
        return function(node, *others)  # type: ignore[return-value]
    if node is None:
        return tree
    children = [tree_map(function, *parts) for parts in zip(node, *others, strict=True)]
    return node._make(children) if hasattr(node, "_make") else type(node)(children)


def tree_leaves(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif tree is not None:
        for child in tree:
            yield from tree_leaves(child)


def tree_index[Tree](tree: Tree, index: Any) -> Tree:
    return tree_map(lambda tensor: tensor[index], tree)


def tree_stack[Tree](trees: Sequence[Tree]) -> Tree:
    """One tree alone is not copied, since it may be a whole bank."""
    return tree_map(lambda first, *rest: torch.stack([first, *rest]) if rest else first.unsqueeze(0), *trees)


def tree_bytes(tree: Any) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(tree))
