"""Targets from their ancestors, on new cells and on the scale of their values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hgw._discovery.adjustment import Adjustment, Covariates, dense_columns, estimate_depths
from hgw._discovery.arrays import Floats
from hgw._discovery.models import Model


@dataclass(frozen=True)
class Predictor:
    """The models of one hypergraph."""

    adjustment: Adjustment
    models: dict[int, Model]
    support: Floats
    """Standardised cells x genes, on which the flexible levels were fitted."""

    def predict(self, block: Any, columns: Any, covariates: Covariates, targets: list[int]) -> Floats:
        """Return cells x targets. `columns` places the analysed genes in the block.

        A target without ancestors gets its baseline. Its own counts are left out of the depth.
        """
        baseline, coefficients = self.adjustment.baseline, self.adjustment.coefficients
        values, depth = dense_columns(block, columns), baseline.depth
        if depth is None:
            spread, design = baseline.parts(covariates)
        else:
            strata, all_depths, all_information = estimate_depths(depth, block, covariates.strata())
        predicted = np.empty((len(values), len(targets)))
        for place, target in enumerate(targets):
            model = self.models.get(target)
            genes = np.array([target, *([] if model is None else model.sources)])
            if depth is None:
                centres = baseline.centres[genes]
            else:
                own = depth.precisions[strata, columns[target]]
                information = np.maximum(all_information - own * baseline.centres[strata, target], 1e-12)
                depths = np.maximum(all_depths * all_information - own * values[:, target], 0) / information
                spread, design = baseline.parts(covariates, depths, information)
                centres = baseline.centres[:, genes][strata] * depths[:, None]
            expected = centres + spread * (design @ coefficients[:, genes])
            predicted[:, place] = expected[:, 0]
            if model is not None:
                scales = spread * self.adjustment.scales[genes]
                sources = ((values[:, genes] - expected) / scales)[:, 1:]
                predicted[:, place] += scales[:, 0] * model.predict(sources, self.support[:, model.sources])
        return predicted if depth is None else np.maximum(predicted, 0)
