"""Learns, for a group of blobs, how soon one that has been idle for a given time is hit.

Ages count uses of the cache, in steps of √2. A wait ends in a hit, or is cut short: the blob leaves, or is
still waiting. That is survival data, and the share of waits that reach a step and end there in a hit is its
hazard.
"""

STEPS = 96
PRIOR_CHANCE = 0.03  # Of a hit within a step that no blob has reached. Hope is what makes the policy look.
PRIOR_WEIGHT = 30.0
FLOOR = 0.002

_WIDTH = tuple(2 ** (step / 2) - 2 ** ((step - 1) / 2) for step in range(STEPS))


def step_of(age: int) -> int:
    return (age * age).bit_length()


def hit_rates(hits: list[float], cut: list[float], steps: int) -> list[float]:
    """For each step of age, the hits to expect for each tick that the blob is kept, if it is kept for as
    long as that pays best. So a quiet day before a nightly build counts with the build.

    Pooling neighbours until the rates fall with age gives just that.
    """
    waiting = sum(hits) + sum(cut)
    surviving = 1.0
    pools: list[tuple[float, float, int]] = []
    for step in range(steps):
        exposed = max(waiting - cut[step] / 2, hits[step])
        chance = (hits[step] + PRIOR_CHANCE * PRIOR_WEIGHT) / (exposed + PRIOR_WEIGHT) + FLOOR
        gain, time, length = surviving * chance, surviving * _WIDTH[step], 1
        while pools and pools[-1][0] * time < gain * pools[-1][1]:
            last = pools.pop()
            gain, time, length = gain + last[0], time + last[1], length + last[2]
        pools.append((gain, time, length))
        waiting -= hits[step] + cut[step]
        surviving *= max(1 - chance, 0.01)
    rates = [gain / time for gain, time, length in pools for _ in range(length)]
    return rates + rates[-1:] * (STEPS - steps)
