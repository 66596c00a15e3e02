"""What the CPU that Numba compiles for can do. NUMBA_CPU_FEATURES narrows it."""

import platform
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

_config: Any = numba.config
_listed = get_host_cpu_features() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
_features = {name[1:] for name in _listed.split(",") if name.startswith("+")}

X86 = platform.machine().lower() in ("x86_64", "amd64")
AVX2 = "avx2" in _features
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= _features
# Whether one instruction multiplies bytes and adds them to 32-bit sums.
VNNI = "avx512vnni" in _features if AVX512 else "avxvnni" in _features

REGISTER_BYTES = 64 if AVX512 else 32 if AVX2 else 16
REGISTERS = 16 if X86 and not AVX512 else 32

# Whatever changes the compiled code, besides its source and the CPU.
BUILD_SETTINGS = (bool(_config.BOUNDSCHECK), int(_config.OPT), X86)
