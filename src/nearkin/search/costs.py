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
    "narrow_row": (0.54, 0.92, 2),
    "narrow_column": (0.25, 0.32, 0.3),
    "plain_row": (1.3, 2.8, 3.8),
    "plain_column": (0.11, 0.13, 0.25),
    "other_row": (2.5, 2.7, 3.8),
    "other_column": (0.15, 0.16, 0.24),
    "minkowski_column": (12, 12, 12),
    "cosine_column": (0.2, 0.26, 0.17),
    "hamming_column": (1, 1.1, 1.4),
    "jaccard_column": (0.55, 0.5, 0.37),
    "haversine_column": (23, 27, 28),
    "gower_column": (0.47, 0.48, 0.84),
    "masked_column": (0.31, 0.31, 0.47),
    # Fetching a row that a scan or a tree has picked out.
    "fetch": (8.5, 5.2, 27),
    "fetch_from_memory": (49, 53, 84),
    "fetch_byte_from_memory": (0.012, 0.016, 0.045),
    # Measuring every row.
    "every_row_query": (190, 290, 410),
    "every_row_neighbor": (1.6, 2.3, 31),
    # Scanning a small table in float32.
    "small_build": (19_000, 23_000, 26_000),
    "small_build_cell": (0.49, 0.71, 1),
    "small_query": (120, 150, 75),
    "small_neighbor": (9.6, 5.9, 38),
    "small_row": (0.11, 0.2, 0.33),
    "small_cell": (0.015, 0.029, 0.083),
    # Building a tree. A level is one split in two.
    "tree_build": (71_000, 84_000, 110_000),
    "tree_build_cell": (1.3, 3.7, 5.6),
    "tree_build_cell_level": (0.32, 0.15, 0.15),
    # Searching a tree. A visit scores a node or a leaf.
    "tree_query": (210, 290, 240),
    "tree_neighbor": (5.2, 7.7, 5.9),
    "tree_visit": (4.9, 10, 23),
    "tree_visit_column": (1.4, 1.3, 3.5),
    "tree_visit_other_column": (0.094, 0.07, 0.84),
    "tree_visit_code": (0.73, 1, 2),
    "tree_visit_column_from_memory": (1.3, 3.1, 5),
    # Packing rows for a scan.
    "scan_build": (110_000, 160_000, 190_000),
    "scan_build_row": (7.5, 7, 8.6),
    "scan_build_cell": (0.86, 1, 1.1),
    "scan_build_wide_cell": (0.58, 0.83, 1.3),
    # Scanning: a row, and one word of it. A level is a doubling of the rows.
    "scan_row": (0.036, 0.07, 0.14),
    "scan_euclidean_word": (0.01, 0.022, 0.066),
    "scan_paired_word": (0.0075, 0.017, 0.047),
    "scan_short_sum_word": (0.018, 0.027, 0.085),
    "scan_manhattan_word": (0.011, 0.031, 0.07),
    "scan_manhattan_float": (0.02, 0.037, 0.078),
    "scan_chebyshev_word": (0.018, 0.035, 0.1),
    "scan_masked_word": (0.022, 0.062, 0.2),
    "scan_code_word": (0.019, 0.037, 0.15),
    "scan_level": (54, 66, 87),
    "scan_level_neighbor": (0.56, 1.1, 2.6),
    # Projecting a row on principal axes, and ordering and packing the result.
    "project_column": (0.77, 0.71, 1.2),
    "project_column_axis": (0.0034, 0.0068, 0.017),
    "projected_build_row": (130, 260, 440),
    "projected_build_cell": (0.98, 1.2, 1.8),
}

COSTS: dict[str, float] = {name: row[WIDTHS.index(REGISTER_BYTES)] for name, row in TABLE.items()}
