"""The fewest-token parse: a trie of phrases, and a shortest path over it."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from supertok_rl.compiled import njit
from supertok_rl.vocab.token_bytes import offsets_of

NO_PHRASE = -1


class Trie(NamedTuple):
    """Node 0 is the root, so 0 also serves as "no such child"."""

    first_node: np.ndarray  # by token id: the root's children, looked up at every position
    edge_keys: np.ndarray  # open-addressed (node, token id) pairs
    edge_nodes: np.ndarray
    phrase_at: np.ndarray  # by node: the phrase that ends there


def build_trie(phrases: Sequence[Sequence[int]]) -> Trie:
    ids = np.fromiter(chain.from_iterable(phrases), np.int32)
    slots = 1 << (4 * len(ids) + 1).bit_length()
    trie = Trie(
        np.zeros(int(ids.max(initial=0)) + 1, np.int32),
        np.zeros(slots, np.int64),
        np.zeros(slots, np.int32),
        np.full(len(ids) + 1, NO_PHRASE, np.int32),
    )
    _insert_all(trie, ids, offsets_of([len(phrase) for phrase in phrases]))
    return trie


@njit(cache=True, inline="always")
def _slot_of(edge_keys: np.ndarray, key: int) -> int:
    mask = len(edge_keys) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while edge_keys[slot] != key and edge_keys[slot] != 0:
        slot = (slot + 1) & mask
    return slot


@njit(cache=True)
def _insert_all(trie: Trie, ids: np.ndarray, offsets: np.ndarray) -> None:
    first_node, edge_keys, edge_nodes, phrase_at = trie
    nodes = 0
    for phrase in range(len(offsets) - 1):
        first = ids[offsets[phrase]]
        if first_node[first] == 0:
            nodes += 1
            first_node[first] = nodes
        node = first_node[first]
        for position in range(offsets[phrase] + 1, offsets[phrase + 1]):
            key = (node << 32) | ids[position]
            slot = _slot_of(edge_keys, key)
            if edge_keys[slot] == 0:
                nodes += 1
                edge_keys[slot], edge_nodes[slot] = key, nodes
            node = edge_nodes[slot]
        phrase_at[node] = phrase


@njit(cache=True, nogil=True)
def shortest_parse(trie: Trie, ids: np.ndarray, whole_runs: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Where each step starts, and its phrase or NO_PHRASE. No phrase crosses a negative id, a boundary.

    Among equally short parses the longest first step wins, which is the easiest for a left-to-right model to learn.
    Without `whole_runs`, no phrase may reach from one boundary to the next.
    """
    first_node, edge_keys, edge_nodes, phrase_at = trie
    size = len(ids)
    steps_from = np.zeros(size + 1, np.int32)
    step_end = np.empty(size, np.int32)
    step_phrase = np.empty(size, np.int32)
    for start in range(size - 1, -1, -1):
        end = best_end = start + 1
        best_phrase = NO_PHRASE
        node = first_node[ids[start]] if 0 <= ids[start] < len(first_node) else 0
        while node != 0 and end < size and ids[end] >= 0:
            node = edge_nodes[_slot_of(edge_keys, (node << 32) | ids[end])]
            end += 1
            if (
                phrase_at[node] != NO_PHRASE
                and steps_from[end] <= steps_from[best_end]
                and (whole_runs or ids[start - 1] >= 0 or ids[end] >= 0)
            ):
                best_end, best_phrase = end, phrase_at[node]
        steps_from[start] = steps_from[best_end] + 1
        step_end[start], step_phrase[start] = best_end, best_phrase
    starts = np.empty(steps_from[0], np.int32)
    phrases = np.empty(steps_from[0], np.int32)
    start = 0
    for step in range(len(starts)):
        starts[step], phrases[step] = start, step_phrase[start]
        start = step_end[start]
    return starts, phrases


@njit(cache=True, nogil=True)
def fitting_phrases(trie: Trie, ids: np.ndarray, longest: int) -> np.ndarray:
    """`[start, n]` is the phrase that spells `ids[start : start + n + 1]`, or NO_PHRASE."""
    first_node, edge_keys, edge_nodes, phrase_at = trie
    found = np.full((len(ids), longest), NO_PHRASE, np.int32)
    for start in range(len(ids)):
        node = first_node[ids[start]] if 0 <= ids[start] < len(first_node) else 0
        for later in range(1, min(longest, len(ids) - start)):
            if node == 0 or ids[start + later] < 0:
                break
            node = edge_nodes[_slot_of(edge_keys, (node << 32) | ids[start + later])]
            found[start, later] = phrase_at[node]
    return found
