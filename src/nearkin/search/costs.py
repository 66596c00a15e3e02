"""What each step of a search takes, in nanoseconds on one thread.

The planner's estimates are sums of these, each times a count. They must stay linear in `COSTS`,
and read it when they are called: that is how benchmarks/costs.py refits the table.
"""

from nearkin.kernels.jit.target import REGISTER_BYTES

CACHE_BYTES = 16_000_000  # beyond which rows come from memory
WIDTHS = (64, 32, 16)  # of a register, in bytes: AVX-512; AVX2; SSE and Neon

# A cost for each of the widths.
TABLE = {
    # Measuring a row exactly: by the number of columns, and by the metric.
    "narrow_row": (0.55, 0.5, 0.5),
    "narrow_column": (0.26, 0.25, 0.25),
    "plain_row": (1.4, 1.5, 1.5),
    "plain_column": (0.11, 0.07, 0.07),
    "other_row": (2.4, 3, 3),
    "other_column": (0.18, 0.11, 0.11),
    "minkowski_column": (11, 15, 15),
    "cosine_column": (0.19, 0.15, 0.15),
    "hamming_column": (1, 0.8, 0.8),
    "jaccard_column": (0.57, 0.25, 0.25),
    "haversine_column": (24, 20, 20),
    "gower_column": (0.45, 0.4, 0.4),
    "masked_column": (0.3, 0.4, 0.4),
    # Fetching a row that a scan or a tree has picked out.
    "fetch": (9.4, 8, 8),
    "fetch_from_memory": (69, 45, 45),
    "fetch_byte_from_memory": (0.0098, 0.03, 0.03),
    # Measuring every row.
    "every_row_query": (190, 300, 300),
    "every_row_neighbor": (1.9, 14, 14),
    # Scanning a small table in float32.
    "small_build": (19_000, 12_000, 12_000),
    "small_build_cell": (0.59, 0.6, 0.6),
    "small_query": (110, 150, 150),
    "small_neighbor": (12, 12, 12),
    "small_row": (0.12, 0.16, 0.3),
    "small_cell": (0.015, 0.028, 0.056),
    # Building a tree. A level is one split in two.
    "tree_build": (82_000, 130_000, 130_000),
    "tree_build_cell": (1.2, 2, 2),
    "tree_build_cell_level": (0.37, 0.3, 0.3),
    # Searching a tree. A visit scores a node or a leaf.
    "tree_query": (200, 60, 60),
    "tree_neighbor": (2.6, 12, 12),
    "tree_visit": (9.6, 12, 20),
    "tree_visit_column": (1.4, 1.8, 3),
    "tree_visit_column_from_memory": (2, 1.3, 1.3),
    # Packing rows for a scan.
    "scan_build": (130_000, 200_000, 200_000),
    "scan_build_row": (8, 7, 7),
    "scan_build_cell": (0.83, 0.75, 0.75),
    "scan_build_wide_cell": (0.62, 0.6, 0.75),
    # Scanning: a row, and one word of it. A level is a doubling of the rows.
    "scan_row": (0.036, 0.06, 0.12),
    "scan_euclidean_word": (0.01, 0.02, 0.04),
    "scan_paired_word": (0.0083, 0.014, 0.028),
    "scan_short_sum_word": (0.017, 0.025, 0.05),
    "scan_manhattan_word": (0.015, 0.02, 0.04),
    "scan_manhattan_float": (0.021, 0.036, 0.072),
    "scan_chebyshev_word": (0.019, 0.03, 0.06),
    "scan_masked_word": (0.021, 0.036, 0.072),
    "scan_code_word": (0.018, 0.028, 0.056),
    "scan_level": (62, 50, 50),
    "scan_level_neighbor": (0.17, 0.8, 0.8),
    # Projecting a row on principal axes, and ordering and packing the result.
    "project_column": (0.65, 0.6, 0.6),
    "project_column_axis": (0.0037, 0.01, 0.02),
    "projected_build_row": (140, 200, 200),
    "projected_build_cell": (1.1, 1, 1),
}

COSTS: dict[str, float] = {name: row[WIDTHS.index(REGISTER_BYTES)] for name, row in TABLE.items()}
