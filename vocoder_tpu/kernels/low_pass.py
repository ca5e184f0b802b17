"""The filter of BigVGAN's anti-aliasing: a half-band sinc under a Kaiser window."""

import numpy as np

TAPS = 12
PHASE_TAPS = TAPS // 2
RADIUS = PHASE_TAPS - 1  # Of both passes together, in positions of the input.
TRANSITION = 1.2 * np.pi  # The width of the band between passing and stopping.


def design() -> np.ndarray:
    decibels = 2.285 * RADIUS * TRANSITION + 7.95  # Kaiser's formulas.
    window = np.kaiser(TAPS, 0.1102 * (decibels - 8.7))
    taps = window * np.sinc((np.arange(TAPS) - (TAPS - 1) / 2) / 2)
    return (taps / taps.sum()).astype(np.float32)


LOW_PASS = design()
