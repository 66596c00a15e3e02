"""`np.interp` with sloping ends. It finds a value's knot without a branch, which is far quicker."""

from nearkin.kernels.jit.compile import TypedKernel
from nearkin.kernels.jit.spans import Doubles, Out


@TypedKernel
def interpolate(
    knots: Doubles,
    heights: Doubles,
    slopes: Doubles,  # before the first knot, and then after each
    values: Doubles,
    results: Out[Doubles],
) -> None:
    for i in range(len(values)):
        value, at, left = values[i], 0, len(knots)
        while left > 1:
            half = left >> 1
            at += half * (knots[at + half] <= value)
            left -= half
        beyond = value - knots[at]
        results[i] = heights[at] + (slopes[at + (beyond > 0)] * beyond if beyond != 0 else 0.0)
