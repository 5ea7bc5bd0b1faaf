"""Lexicase selection (Spector 2012) on bit sets: each case has one bit for each member that passes it."""

from typing import Any

import numpy as np

from popl.kernels import get_thread_count, kernel, map_parallel
from popl.support import InputError, require_count

# Each batch of events has a separate random stream, so the result is independent of the thread count.
_BATCH_SIZE = 32
_MIN_PARALLEL_WORD_COUNT = 8000
_ZERO, _ONE = np.uint64(0), np.uint64(1)


def lexicase(passes: Any, n: int, *, seed: int = 0) -> np.ndarray:
    """Lexicase selection (Spector 2012).

    Each selection event starts with all members and filters them by each case, in random order. A case that no
    remaining member passes is skipped, and a final tie is broken uniformly at random.

    Args:
        passes: A boolean (members, cases) matrix.
        n: The number of members to select, with replacement.
        seed: The result for a seed is the same at any thread count.

    Returns:
        The selected members' indices.
    """
    passes = np.asarray(passes)
    if passes.ndim != 2 or not len(passes):
        raise InputError(f"passes must have the shape (members, cases), with at least 1 member, not {passes.shape}.")
    if passes.dtype != bool:
        if not ((passes == 0) | (passes == 1)).all():
            raise InputError("passes must contain only True and False, or 1 and 0.")
        passes = passes == 1
    require_count("n", n, minimum=0)
    require_count("seed", seed, minimum=0)
    member_count = len(passes)
    if passes.flags.c_contiguous:
        case_bits = _pack_columns(passes.view(np.uint8))
    else:
        case_bits = np.zeros((passes.shape[1], -(-member_count // 64)), "<u8")
        case_bits.view(np.uint8)[:, : -(-member_count // 8)] = np.packbits(passes.T, axis=1, bitorder="little")
    selected_indices = np.empty(n, np.int64)
    stream_seed = np.uint64(int(seed) % 2**64)
    thread_count = get_thread_count() if n * case_bits.shape[1] >= _MIN_PARALLEL_WORD_COUNT else 1
    map_parallel(
        lambda thread_index: _select_members(
            case_bits, member_count, stream_seed, thread_index, thread_count, selected_indices
        ),
        range(thread_count),
    )
    return selected_indices


@kernel
def _pack_columns(passes: np.ndarray) -> np.ndarray:
    """Pack (members, cases) bytes into (cases, words) bits. Reading along rows lets the loops vectorize."""
    member_count, case_count = passes.shape
    case_bits = np.empty((case_count, (member_count + 63) // 64), np.uint64)
    case_bytes, case_words = np.empty(case_count, np.uint8), np.empty(case_count, np.uint64)
    for word_index in range(case_bits.shape[1]):
        case_words[:] = 0
        for first_member in range(64 * word_index, min(64 * word_index + 64, member_count), 8):
            case_bytes[:] = 0
            for member in range(first_member, min(first_member + 8, member_count)):
                row, bit = passes[member], np.uint8(1 << (member - first_member))
                for case in range(case_count):
                    case_bytes[case] |= bit if row[case] else np.uint8(0)
            shift = np.uint64(first_member % 64)
            for case in range(case_count):
                case_words[case] |= np.uint64(case_bytes[case]) << shift
        for case in range(case_count):
            case_bits[case, word_index] = case_words[case]
    return case_bits


@kernel
def _mix_state(state: Any) -> Any:
    """SplitMix64's output function."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _sample_integer(state: Any, bound: int) -> tuple[Any, Any]:
    """Return the next SplitMix64 state, and a uniform integer in [0, `bound`)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, np.int64(((_mix_state(state) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel
def _count_bits(word: Any) -> int:
    bit_count = 0
    while word:  # compiles to one instruction
        word &= word - _ONE
        bit_count += 1
    return bit_count


@kernel
def _select_members(
    case_bits: np.ndarray,
    member_count: int,
    seed: Any,
    thread_index: int,
    thread_count: int,
    selected_indices: np.ndarray,
) -> None:
    case_count, word_count = case_bits.shape
    case_order, pool = np.empty(case_count, np.uint32), np.empty(word_count, np.uint64)
    for start in range(thread_index * _BATCH_SIZE, len(selected_indices), thread_count * _BATCH_SIZE):
        state = _mix_state(_mix_state(seed) + np.uint64(start))
        for case in range(case_count):
            case_order[case] = case
        for event in range(start, min(start + _BATCH_SIZE, len(selected_indices))):
            pool[:] = ~_ZERO
            pool[-1] >>= np.uint64(64 * word_count - member_count)
            pool_size, step = member_count, 0
            while pool_size > 1 and step < case_count:
                state, offset = _sample_integer(state, case_count - step)  # a lazy Fisher-Yates shuffle
                case = case_order[step + offset]
                case_order[step + offset] = case_order[step]
                case_order[step] = case
                step += 1
                pass_count = 0
                for word_index in range(word_count):
                    pass_count += _count_bits(pool[word_index] & case_bits[case, word_index])
                if 0 < pass_count < pool_size:
                    pool_size = pass_count
                    for word_index in range(word_count):
                        pool[word_index] &= case_bits[case, word_index]
            state, rank = _sample_integer(state, pool_size)
            selected_indices[event] = _find_set_bit(pool, rank)


@kernel
def _find_set_bit(pool: np.ndarray, rank: int) -> int:
    """Return the bit index in `pool` of the set bit that has `rank` set bits before it."""
    word_index = 0
    while rank >= _count_bits(pool[word_index]):
        rank -= _count_bits(pool[word_index])
        word_index += 1
    word = pool[word_index]
    for _ in range(rank):
        word &= word - _ONE
    return 64 * word_index + _count_bits(~word & (word - _ONE))
