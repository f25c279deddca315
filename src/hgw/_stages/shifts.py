"""Giving back to an embedding the changes across whole sections that follow the condition.

Batch correction takes out what shifts a whole section, so that niches recur in all of them. A gene that is higher
everywhere in the ill donors is such a shift too. It differs from a batch effect only in that it follows
the condition.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._stages.model import Design, Floats, adjust, compare
from hgw._stages.sampling import a_member_of_each, cross_groups

_FDR = 0.01  # stricter than the tests that follow, since a false find here adds to their error rate


@dataclass(frozen=True)
class Shifts:
    """What batch correction took out."""

    batches: NDArray[np.integer]
    """Each cell's row of `values`."""
    values: Floats
    """Batches x features."""

    def of_cells(self, cells: NDArray[np.intp]) -> Self:
        """Keep these cells."""
        return type(self)(self.batches[cells], self.values)

    def restored(
        self, points: NDArray[Any], stages: NDArray[np.integer], donors: NDArray[np.integer]
    ) -> NDArray[Any]:
        """Return the cells' `points` with a further column for each way in which the shifts follow the stages.

        Cells of stage -1 have no say in that. A column varies as much as all the others together.
        """
        axes = self._axes(stages, donors)
        if axes.shape[1] == 0:
            return points
        columns = (self.values @ axes)[self.batches]
        columns *= np.sqrt(points.var(axis=0, dtype=np.float64).sum()) / columns.std(axis=0)
        return np.hstack([points, columns - columns.mean(axis=0)], dtype=points.dtype)

    def _axes(self, stages: NDArray[np.integer], donors: NDArray[np.integer]) -> Floats:
        """Return features x axes: the weights that tell a stage from the rest, by the features that differ."""
        samples = cross_groups(donors, stages)
        cells, sizes = a_member_of_each(samples), np.bincount(samples)
        in_batches = sparse.csr_array(
            (1 / sizes[samples], (samples, self.batches)), (len(sizes), len(self.values))
        )
        known = stages[cells] >= 0
        means, cells, sizes = (in_batches @ self.values)[known], cells[known], sizes[known]
        present = np.unique(stages[cells])
        conditions = [stages[cells]]
        if len(present) > 2:
            conditions += [stages[cells] == stage for stage in present]
        tests = [
            compare(Design(condition.astype(float), donors[cells], sizes), means) for condition in conditions
        ]
        differs = adjust(np.concatenate([test.pvalue for test in tests])).reshape(len(tests), -1) <= _FDR
        weights = np.where(differs, [test.effect / np.square(test.standard_error) for test in tests], 0)
        return weights[differs.any(axis=1)].T
