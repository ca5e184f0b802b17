"""The rule that a model's upsampling multiplies to its mel's hop."""

import math
from collections.abc import Iterator

from vocoder_tpu.base.errors import Refusal


def factorizations(number: int, count: int) -> Iterator[tuple[int, ...]]:
    """Every way to write `number` as `count` factors of 2 or more."""
    if count == 0 and number == 1:
        yield ()
    elif count > 0:
        for factor in range(2, number + 1):
            if number % factor == 0:
                yield from ((factor, *rest) for rest in factorizations(number // factor, count - 1))


def require_hop(field: str, rates: tuple[int, ...], hop_length: int, head_rate: int = 1) -> None:
    total = math.prod(rates) * head_rate
    if rates and total == hop_length:
        return
    ways_out = [f"mel.hop_length={total}"]
    options = list(factorizations(hop_length // head_rate, len(rates)))
    if rates and options and hop_length % head_rate == 0:
        nearest = min(options, key=lambda option: math.dist(option, rates))
        ways_out.insert(0, f"{field}={nearest}")
    head = f", times the inverse STFT's hop of {head_rate}," if head_rate > 1 else ""
    raise Refusal(
        f"{field} {rates}{head} multiply to {total}, but mel.hop_length is {hop_length}. "
        f"The nearest that works is {' or '.join(ways_out)}."
    )
