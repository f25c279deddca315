"""False discoveries and power of the tests between donors, on simulated cohorts.

    python benchmarks/stages_calibration.py [abundance] [genes] [survival] [scores]

Each run draws a cohort anew. "Any call" is the share of runs without an effect in which anything reaches an FDR
of 0.05.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hgw
from hgw._stages.model import adjust
from hgw._stages.scores import find_marks, place_landmarks
from hgw._stages.shares import angles, as_shares
from hgw._stages.survival import fit_survival

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stages.simulations import (
    BY_NAME,
    SCENARIOS,
    Scenario,
    abundance_calls,
    draw,
    draw_expression,
    draw_outcomes,
)

EXPRESSION = {
    "3 and 3": {"donors": (3, 3)},
    "6 and 6": {},
    "6 and 6, one group measured twice as deeply": {"depth": 2},
    "4 that vary twice as much as 12": {"donors": (4, 12), "spread": (0.4, 0.2)},
    "15 that vary three times as much as 15": {"donors": (15, 15), "spread": (0.6, 0.2), "cells": (80, 80)},
    "10 with a tenth of the cells of 10": {"donors": (10, 10), "cells": (30, 300)},
}


def abundance(scenario, planted, random):
    return abundance_calls(draw(scenario, scenario.fold if planted else 1, random)), 1


def genes(options, planted, random):
    adata = draw_expression(random, fold=2 if planted else 1, **options)
    hgw.tl.niche_differences(adata, condition_key="condition", donor_key="donor", n_jobs=1)
    table = hgw.get.niche_differences(adata)
    is_planted = table["feature"].isin(adata.var_names[:5]).to_numpy()
    return table["padj"].to_numpy()[np.argsort(~is_planted)] <= 0.05, is_planted.sum()


def survival(options, planted, random):
    """37 donors and 14 events. The planted hazard ratio is 3 for a standard deviation of the share."""
    cohort = draw(Scenario("", (37,), "score", spread=2, **options), 1, random)
    counts, risk = cohort.counts.astype(float), cohort.covariates.sum(axis=1) * 0.7
    first = angles(as_shares(counts))[:, 0]
    times, events = draw_outcomes(
        risk - risk.mean() + planted * np.log(3) * (first - first.mean()) / first.std(), 14, random
    )
    return adjust(fit_survival(times, events, counts, cohort.covariates, 0)["pvalue"]) <= 0.05, 1


def scores(scenario, planted, random):
    """Each niche is a cloud in an embedding, and a tenth of the cells are placed."""
    cohort = draw(scenario, scenario.fold if planted else 1, random)
    counts = random.binomial(cohort.counts, 0.1)
    donors, niches = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    points = (
        4 * np.eye(counts.shape[1])[niches] + random.normal(size=(len(niches), counts.shape[1]))
    ).astype("f4")
    stages = pd.Categorical(cohort.conditions).codes
    landmarks = place_landmarks(points, stages[donors], donors, 0, 1)
    marks = find_marks(landmarks, ordered=scenario.kind == "trend", seed=0)[1][landmarks.near[:, 0]] <= 0.05
    # A niche is found if half of it is marked. Without an effect, any marked cell is a false call.
    return np.bincount(niches, marks) > np.bincount(niches) / 2 * planted, 1


PARTS = {
    "abundance": (abundance, BY_NAME),
    "genes": (genes, EXPRESSION),
    "survival": (
        survival,
        {
            "common niches": {},
            "rare niches": {"sparse": True},
            "a confounding covariate": {"sparse": True, "covariate": True},
        },
    ),
    "scores": (scores, {SCENARIOS[i].name: SCENARIOS[i] for i in (1, 3, 6, 7)}),
}


def measure(test, design, n_runs):
    """`test` says which features are called, and how many at their head are the planted ones."""
    random = np.random.default_rng(0)
    null = [test(design, False, random)[0].any() for _ in range(n_runs)]
    planted = [test(design, True, random) for _ in range(n_runs // 4)]
    return {
        "no effect: any call": np.mean(null),
        "planted: found": np.mean([called[:n].mean() for called, n in planted]),
        "planted: any other call": np.mean([called[n:].any() for called, n in planted]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=400, help="without an effect; a quarter as many with one")
    parser.add_argument("--only", default="", help="a pattern that the names of the designs must hold")
    arguments = parser.parse_args()
    for part in arguments.parts:
        test, designs = PARTS[part]
        designs = {name: design for name, design in designs.items() if re.search(arguments.only, name)}
        table = pd.DataFrame(
            {name: measure(test, design, arguments.runs) for name, design in designs.items()}
        ).T
        print(f"\n{part}\n{table.to_string(float_format='{:.1%}'.format)}", flush=True)


if __name__ == "__main__":
    main()
