"""Sparse cells, in compressed rows. Nothing here takes time or memory for an empty column."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.kernels.hashing import scramble
from nearkin.utils.sparse import Matrix, cell_of, csr_of, with_rows
from nearkin.utils.validation import CellArray, finite, require, within

if TYPE_CHECKING:
    from scipy.sparse import csr_array

IndexArray = Annotated[NDArray[np.signedinteger], "int32", "int64"]


@dataclass(frozen=True)
class SparseCells:
    """A CSR matrix that can be saved, and whose rows are counted and picked as an array's are.

    Each row's columns ascend. Only a graph of distances stores zeros.
    """

    data: CellArray
    indices: IndexArray
    indptr: IndexArray
    width: int

    ndim = 2

    def __post_init__(self) -> None:
        require(self.data.ndim == self.indptr.ndim == 1 and len(self.indptr), "sparse rows")
        require(self.indices.shape == self.data.shape == (self.indptr[-1],), "sparse rows")
        require(self.indptr.dtype == self.indices.dtype, "sparse rows")
        require(self.indptr[0] == 0 and 0 < self.width < 2**63, "sparse rows")

    def check_values(self) -> None:
        """The checks that read every entry."""
        require(within(self.indptr, len(self.data) + 1), "sparse rows")
        require((np.diff(self.indptr) >= 0).all() and within(self.indices, self.width), "columns")
        require(finite(self.data) and self.matrix.has_canonical_format, "sparse rows")

    @classmethod
    def of(cls, matrix: "csr_array") -> "SparseCells":
        return cls(matrix.data, matrix.indices, matrix.indptr, int(matrix.shape[1]))

    @property
    def matrix(self) -> "csr_array":
        return csr_of(self.data, self.indices, self.indptr, self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: np.ndarray | slice) -> "SparseCells":
        return SparseCells.of(self.matrix[rows])

    def extended(self, later: "SparseCells") -> "SparseCells":
        """These rows and then the later ones, at an amortised cost."""
        return SparseCells.of(with_rows(self.matrix, later.matrix))

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """From a number for each entry to their sum for each row."""
        sums, filled = np.zeros(len(self), values.dtype), np.diff(self.indptr) > 0
        sums[filled] = np.add.reduceat(values, self.indptr[:-1][filled])
        return sums

    def hashes(self) -> np.ndarray:
        """What `hash_rows` gives for the dense rows, so that both draw the same samples."""
        column_of, columns = pd.factorize(self.indices)
        bits, zero = self._bits(), scramble(np.zeros(1, np.uint64))
        # Each sum starts from that of all zeros, and each entry then adds its difference.
        empty_salt = zero * np.uint64(len(self))
        salts = empty_salt.repeat(len(columns))
        np.add.at(salts, column_of, scramble(bits) - zero)
        zeros = scramble(salts)
        empty_row = scramble(empty_salt) * np.uint64(self.width - len(columns)) + zeros.sum()
        return empty_row + self.row_sums(scramble(bits ^ salts[column_of]) - zeros[column_of])

    def factorize(self) -> np.ndarray:
        """Number the rows in order of first appearance, with one number for identical ones."""
        salts = scramble(self.indices.astype(np.uint64))
        keys = self.row_sums(scramble(self._bits() ^ salts) - scramble(salts))
        numbers = pd.factorize(keys)[0]
        firsts = np.unique(numbers, return_index=True)[1][numbers]
        later = np.flatnonzero(firsts != np.arange(len(self)))
        # Rows that share only their hash are kept apart.
        unequal = self[later].matrix != self[firsts[later]].matrix
        apart = later[np.diff(unequal.indptr) > 0]
        firsts[apart] = apart
        return pd.factorize(firsts)[0]

    def _bits(self) -> np.ndarray:
        return (self.data.astype(np.float64) + 0.0).view(np.uint64)  # one pattern for both zeros


Cells: TypeAlias = np.ndarray | SparseCells


def as_matrix(cells: Cells) -> Matrix:
    return cells.matrix if isinstance(cells, SparseCells) else cells


def stored_values(cells: Cells) -> np.ndarray:
    return cells.data if isinstance(cells, SparseCells) else cells


def place_of(cells: Cells, chosen: np.ndarray) -> str:
    """Words for the first cell of a mask of the `stored_values`."""
    row, column = cell_of(as_matrix(cells), chosen)
    return f"row {row}, column {column} (counting from 0)"
