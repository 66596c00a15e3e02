"""What the target CPU can do. NUMBA_CPU_FEATURES and NUMBA_ENABLE_AVX narrow it."""

import platform
from typing import Any

import numba
from llvmlite import binding

_config: Any = numba.config


def _enabled_features() -> set[str]:
    if _config.CPU_FEATURES is not None:
        return {name[1:] for name in _config.CPU_FEATURES.split(",") if name.startswith("+")}
    try:
        present = {name for name, has in binding.get_host_cpu_features().items() if has}
    except RuntimeError:  # LLVM cannot tell on this platform
        return set()
    return {name for name in present if _config.ENABLE_AVX or not name.startswith("avx")}


_features = _enabled_features()

X86 = platform.machine().lower() in ("x86_64", "amd64")
AVX2 = "avx2" in _features
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= _features
# Whether one instruction multiplies bytes and adds them to 32-bit sums.
VNNI = "avx512vnni" in _features if AVX512 else "avxvnni" in _features
# Whether the CPU can add vectors while all its multipliers are busy. Only AMD's have SSE4a.
SPARE_ADDERS = "sse4a" in _features

REGISTER_BYTES = 64 if AVX512 else 32 if AVX2 else 16
REGISTERS = 16 if X86 and not AVX512 else 32

# Whatever changes the compiled code, besides its source and the CPU.
BUILD_SETTINGS = (bool(_config.BOUNDSCHECK), int(_config.OPT), X86)
