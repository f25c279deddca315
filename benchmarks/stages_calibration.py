"""False discoveries and power of the abundance test, on simulated counts of cells in niches.

    python benchmarks/stages_calibration.py

Each run draws a cohort anew. "Any call" is the share of runs in which a niche that was not planted reaches an
FDR of 0.05. The plain linear model is the same regression with its own t or F test.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from hgw._stages.abundance import find_changes, make_design
from hgw._stages.share_model import fit_model

N_NICHES = 12
PATCH = 30  # cells of a niche come in patches, so counts vary far more than those of independent cells


@dataclass(frozen=True)
class Scenario:
    name: str
    donors: tuple[int, ...]
    kind: str = "groups"
    sparse: bool = False
    """Half the niches are each absent from 70% of donors."""
    cells: str = "even"
    covariate: bool = False
    paired: bool = False
    noisy_group: bool = False
    """The first group's donors differ twice as much."""


SCENARIOS = [
    Scenario("3 and 3 donors", (3, 3)),
    Scenario("3 and 3, rare niches", (3, 3), sparse=True),
    Scenario("5 and 5", (5, 5)),
    Scenario("2 and 10, rare niches", (2, 10), sparse=True),
    Scenario("4 and 20, rare niches", (4, 20), sparse=True),
    Scenario("3 groups of 4, rare niches", (4, 4, 4), sparse=True),
    Scenario("trend, 2 donors a stage", (2, 2, 2), "trend"),
    Scenario("trend, SEA-AD's stages, rare niches", (1, 0, 1, 4, 12, 8, 1), "trend", sparse=True),
    Scenario("skewed score, 15 donors, rare niches", (15,), "score", sparse=True),
    Scenario("6 and 6, 100 to 100,000 cells", (6, 6), sparse=True, cells="spread"),
    Scenario("8 and 8, a confounding covariate", (8, 8), sparse=True, covariate=True),
    Scenario("6 pairs, rare niches", (6, 6), sparse=True, paired=True),
    Scenario("4 with 500 cells and 12 with 20,000", (4, 12), sparse=True, cells="confounded"),
    Scenario("4 that vary twice as much as 12", (4, 12), noisy_group=True),
]


def draw(scenario, fold, random):
    """Return a design and counts, in which niche 0 changes `fold` times from the first stage to the last."""
    stage = np.repeat(np.arange(len(scenario.donors)), scenario.donors)
    n, donors = len(stage), None
    if scenario.paired:
        stage, donors = np.arange(n) % 2, np.arange(n) // 2
    score = random.lognormal(size=n) if scenario.kind == "score" else stage.astype(float)
    progress = (score - score.min()) / np.ptp(score)
    logs = random.normal(0, 0.4, (n, N_NICHES)) * (1 + (scenario.noisy_group & (stage == 0)))[:, None]
    logs += np.append(0, random.normal(0, 1, N_NICHES - 1))
    logs[:, 0] += np.log(fold) * progress
    if scenario.paired:
        logs += random.normal(0, 0.8, (n, N_NICHES))[donors]
    covariates = np.empty((n, 0))
    if scenario.covariate:
        covariates = (1.5 * progress + random.normal(size=n))[:, None]
        logs += covariates * random.normal(0, 0.3, N_NICHES)
    shares = np.exp(logs)
    if scenario.sparse:
        shares[:, N_NICHES // 2 :] *= random.random((n, N_NICHES // 2)) < 0.3
    cells = {
        "even": np.full(n, 20_000),
        "spread": 10 ** random.uniform(2, 5, n),
        "confounded": np.where(stage == 0, 500, 20_000),
    }[scenario.cells]
    patches = random.multinomial((cells // PATCH).astype(int), shares / shares.sum(axis=1, keepdims=True))
    counts = random.poisson(PATCH * patches)
    counts = counts[:, counts.any(axis=0) | (np.arange(N_NICHES) == 0)]
    tested = np.eye(len(scenario.donors))[stage, 1:] if scenario.kind == "groups" else score[:, None]
    return make_design(tested, covariates, donors, counts.sum(axis=1)), counts


def plain_model(design, counts):
    fit, n = (
        fit_model(design, counts / counts.sum(axis=1)[:, None], counts.sum(axis=1)),
        design.tested.shape[1],
    )
    columns = fit.coefficients.T[..., None]
    squares = (columns * np.linalg.solve(fit.covariances[0], columns)).sum(axis=(1, 2))
    return stats.f.sf(squares / n, n, design.residual_df)


def calls(scenario, fold, n_runs):
    """Return, for each run, whether the planted niche and any other are called by hgw and the plain model."""
    random, found = np.random.default_rng(0), []
    for run in range(n_runs):
        design, counts = draw(scenario, fold, random)
        both = [find_changes(design, counts, run)[1], plain_model(design, counts)]
        called = stats.false_discovery_control(both, axis=1) <= 0.05
        found.append([called[:, 0], called[:, 1:].any(axis=1)])
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=400, help="without an effect; a quarter as many with one")
    parser.add_argument("--fold", type=float, default=6)
    parser.add_argument("--only", type=int, nargs="*", help="positions in the list of scenarios")
    arguments, rows = parser.parse_args(), {}
    for scenario in [SCENARIOS[i] for i in arguments.only or range(len(SCENARIOS))]:
        null = calls(scenario, 1, arguments.runs).any(axis=1).mean(axis=0)
        power, others = calls(scenario, arguments.fold, arguments.runs // 4).mean(axis=0)
        rows[scenario.name] = [*null, *power, *others]
    measures = ["no effect: any call", "planted: found", "planted: any other call"]
    columns = pd.MultiIndex.from_product([measures, ["hgw", "plain"]])
    print(pd.DataFrame(rows.values(), list(rows), columns).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
