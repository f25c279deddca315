"""log1p in vector instructions. NumPy's has them only with AVX-512, and is otherwise the slowest step of all."""

import numpy as np
from numpy.typing import NDArray

from hgw._execution.jit import kernel

_MANTISSA_BITS = 23
_ROOT_OF_HALF = np.float32(0.5**0.5).view(np.int32)
_LOG_2 = np.float32(np.log(2))
_SERIES = tuple(np.float32(2 / power) for power in (9, 7, 5, 3, 1))


@kernel
def scale_and_log(values: NDArray[np.float32], factors: NDArray[np.float32]) -> None:
    """Replace each row of `values` by log1p of it times its factor, or by NaN where that is not finite.

    With 1 + x = 2^e (1 + f) and f near 0, log1p(x) = e log 2 + 2 artanh(f / (2 + f)), whose series is short.
    """
    one, two = np.float32(1), np.float32(2)
    for i in range(len(values)):
        row, factor = values[i], factors[i]
        for j in range(len(row)):
            x = row[j] * factor
            bits = np.float32(one + x).view(np.int32)
            exponent = np.int32(np.int32(bits - _ROOT_OF_HALF) >> _MANTISSA_BITS)
            mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)
            fraction = mantissa - one if exponent else x  # 1 + x has lost the last digits of a small x
            ratio = fraction / (two + fraction)
            series = np.float32(0)
            for coefficient in _SERIES:
                series = series * ratio * ratio + coefficient
            logarithm = np.float32(exponent) * _LOG_2 + ratio * series
            row[j] = logarithm if (x > -one) & (x < np.float32(np.inf)) else np.float32(np.nan)
