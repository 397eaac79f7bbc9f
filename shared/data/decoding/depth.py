"""Samples of more than 8 bits, whose type says little about their range, as 8-bit ones."""

import math

import numpy as np

_USUAL_RANGES = {
    (0, 1): 1 / 8,
    (-1, 1): 1 / 2,
    (0, 255): 1 / 8,
    (0, 1023): 1 / 2,
    (-1024, 1023): 1 / 2,
    (0, 4095): 1 / 2,
    (0, 16383): 1 / 2,
    (0, 65535): 1 / 8,
}
"""The share of each range that values must span. It is less for those that viewers assume too."""
_OUTLIERS = 0.001
_OVERSHOOT = 0.05
_PIXELS_AT_ONCE = 2**20


def to_eight_bits(samples: np.ndarray, no_data: float | None = None) -> tuple[np.ndarray, float]:
    """(H, W, bands) of any real type -> uint8, with one linear window for all bands, and one level's width.

    NaN and ``no_data`` are black.
    """
    if samples.dtype == np.uint8:
        return samples, 1.0
    black, white = _window(samples, no_data)
    result = np.empty(samples.shape, np.uint8)
    rows = max(1, _PIXELS_AT_ONCE // samples.shape[1])
    for top in range(0, len(samples), rows):
        part = samples[top : top + rows]
        scaled = (part.astype(float).clip(black, white) - black) * (255 / (white - black))
        result[top : top + rows] = np.where(np.isnan(scaled) | (part == no_data), 0, scaled).round()
    return result, (white - black) / 255


def _window(samples: np.ndarray, no_data: float | None) -> tuple[float, float]:
    """The narrowest usual range that holds the values, or their own if they would be faint in it.

    A usual range keeps the brightness that an 8-bit export has, which stretching would not.
    """
    step = math.ceil(math.sqrt(samples[..., 0].size / _PIXELS_AT_ONCE))
    values = samples[::step, ::step].ravel()
    values = np.sort(values[np.isfinite(values) & (values != no_data)])
    if not values.size:
        return 0, 1
    if values.dtype.kind == "u" and values.itemsize == 2 and not (values % 257).any():
        return 0, 65535  # 8-bit values that were widened, however dark.
    outliers = min(max(samples.shape[2], int(_OUTLIERS * values.size)), (values.size - 1) // 2)
    low, high = float(values[outliers]), float(values[-1 - outliers])
    if low == high:  # A few marks on a flat ground are the picture.
        low, high = float(values[0]), float(values[-1])
    for (black, white), least in _USUAL_RANGES.items():
        margin = _OVERSHOOT * (white - black) if values.dtype.kind == "f" else 0
        if black - margin <= low and high <= white + margin:
            is_faint = 0 < high - low < least * (white - black)
            return (low, high) if is_faint else (black, white)
    return (low, high) if low < high else (low - abs(low), low)
