"""Batches that waste little on padding."""

from collections.abc import Sequence


def token_batches(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Group positions, longest text first, so that each padded batch holds at most `budget` tokens."""
    batches: list[list[int]] = []
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= budget:
            batches[-1].append(position)
        else:
            batches.append([position])
    return batches


def packed_batches(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Group positions, longest text first, so that each batch holds at most `budget` tokens with no padding."""
    batches: list[list[int]] = []
    room = 0
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        if lengths[position] > room or not batches:
            batches.append([])
            room = budget
        batches[-1].append(position)
        room -= lengths[position]
    return batches
