"""fedkern's random draws, made again from their description in docs/numerics.md."""

import math
from itertools import count, islice

import torch

COHORT, QUANTIZE, LOST, GOSSIP, NOISE, ATTACK = 3, 7, 8, 9, 10, 11
WORD = 2**32


def philox(key, counter):
    (k0, k1), (a, b, c, d) = key, counter
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, WORD), divmod(c * 0xCD9E8D57, WORD)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return a, b, c, d


def key_of(seed, purpose, round_number, client):
    return philox((seed % WORD, seed // WORD), (purpose, round_number, client, 0))[:2]


def words(seed, purpose, round_number, client):
    key = key_of(seed, purpose, round_number, client)
    for block in count():
        yield from philox(key, (block, 0, 0, 0))


def below(stream, bound):
    return (next(stream) + next(stream) * WORD) * bound // WORD**2


def shuffle(key, length):
    """The first shuffle of the numbers below `length`."""
    bits = max((length - 1).bit_length(), 4)
    low_size, high_size = 2 ** (bits // 2), 2 ** (bits - bits // 2)

    def mix(x):
        y = x * 0x85EBCA6B % WORD
        return (y ^ y >> 15) * 0xC2B2AE35 % WORD >> 16

    def place(position):
        high, low = divmod(position, low_size)
        for k in philox(key, (0, 0, 0, 1)):
            low = (low + mix(high ^ k)) % low_size
            high = (high + mix(low ^ (WORD - 1 - k))) % high_size
        position = high * low_size + low
        return position if position < length else place(position)

    return [place(position) for position in range(length)]


def normals(seed, purpose, round_number, client, like):
    """Box and Muller's standard normal numbers, as many as `like` has."""
    stream, values = words(seed, purpose, round_number, client), []
    while len(values) < len(like):
        high, low, turn = islice(stream, 3)
        radius = math.sqrt(-2 * math.log((high * WORD + low + 1) / WORD**2))
        values += [radius * wave(math.tau * turn / WORD) for wave in (math.cos, math.sin)]
    return like.new_tensor(values[: len(like)])


def private_cohort(seed, round_number, client_count, per_round):
    stream = words(seed, COHORT, round_number, 0)
    return [client for client in range(client_count) if below(stream, client_count) < per_round]


def is_lost(seed, round_number, client, dropout):
    return (next(words(seed, LOST, round_number, client)) >> 8) / 2**24 < dropout


def attackers(seed, client_count, share):
    return shuffle(key_of(seed, ATTACK, 0, 0), client_count)[: round(share * client_count)]


def roundings(seed, round_number, client, length):
    """The quantiser's uniform number for each element."""
    stream = islice(words(seed, QUANTIZE, round_number, client), length)
    return torch.tensor([(word >> 8) / 2**24 for word in stream])


def meeting(seed, round_number, matrix, group):
    stream = words(seed, GOSSIP, round_number, 0)
    members = [below(stream, len(matrix))]
    chances = matrix[members[0]].copy()
    while len(members) < group and chances.any():
        members.append(int(chances.cumsum().searchsorted(chances.sum() * next(stream) / WORD, side="right")))
        chances[members[-1]] = 0
    return members
