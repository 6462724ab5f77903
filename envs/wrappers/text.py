"""Text as arrays, with no vocabulary: one code for the whole of it, and a hash for each word."""

import functools
import hashlib
import string

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

WORDS = ":words"  # is added to a text's name, for the part that holds its words
TEXT_FEATURES, HASH_BYTES = 128, 4
MOST_WORDS = 48


@functools.lru_cache(maxsize=4096)
def encode_text(text: str) -> NDArray[np.float32]:
    """The mean of a fixed ±1 code for each word, and for each word at its position."""
    words = text.split()
    features = [*words, *(f"{position} {word}" for position, word in enumerate(words))]
    digests = b"".join(_digest(feature, TEXT_FEATURES // 8) for feature in features)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, TEXT_FEATURES)
    code = ((2.0 * bits - 1).sum(0) / max(len(features), 1)).astype(np.float32)
    code.flags.writeable = False
    return code


@functools.lru_cache(maxsize=4096)
def encode_words(text: str, places: int) -> NDArray[np.float32]:
    """[place, byte] in 255ths, with 0 past the last word. Only a word's last byte depends on case and punctuation."""
    words = text.split()[:places]
    digests = (
        _digest(word.casefold().strip(string.punctuation) or word, HASH_BYTES - 1) + _digest(word, 1) for word in words
    )
    hashes = np.zeros((places, HASH_BYTES), np.float32)
    hashes[: len(words)] = (np.frombuffer(b"".join(digests), np.uint8).reshape(-1, HASH_BYTES) % 255 + 1) / 255
    hashes.flags.writeable = False
    return hashes


def words_space(space: spaces.Text) -> spaces.Box:
    return spaces.Box(0, 1, (min(space.max_length // 2 + 1, MOST_WORDS), HASH_BYTES), np.float32)


def in_one_form(space: spaces.Space, by_word: bool) -> spaces.Space:
    """A flat space with each text as its words or as its code. One that may have too many words keeps both."""
    if not isinstance(space, spaces.Dict):
        return space
    places = {name: (part.shape or (0,))[0] for name, part in space.items() if name.endswith(WORDS)}
    spare = {name.removesuffix(WORDS) for name in places if places[name] < MOST_WORDS} if by_word else set(places)
    return spaces.Dict({name: part for name, part in space.items() if name not in spare}) if spare else space


def _digest(text: str, size: int) -> bytes:
    return hashlib.shake_128(text.encode()).digest(size)
