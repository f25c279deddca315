"""Systems with known answers, simulated and public, for the tests and the benchmarks."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.integrate import solve_ivp

import hgw


def as_adata(columns, **obs):
    table = pd.DataFrame(columns)
    adata = AnnData(table.to_numpy(copy=True))
    adata.var_names = [str(name) for name in table.columns]
    for key, values in obs.items():
        adata.obs[key] = values
    return adata


def ancestors(adata, **options):
    """Each target's set of ancestors."""
    return {row.target: set(row.ancestors) for row in hgw.get.chd_targets(adata, **options).itertuples()}


def kernels(adata):
    return hgw.get.chd_targets(adata).set_index("target")["kernel"].dropna().to_dict()


def skeleton(edges):
    return {frozenset(pair) for pair in zip(edges["source"], edges["target"], strict=True)}


def f1(found, true):
    return 2 * len(found & true) / (len(found) + len(true))


def algebraic(number, seed=0, n=1000):
    """The four systems of Bourdais et al."""
    w1, w2, w3, w4 = np.random.default_rng(seed).standard_normal((4, n))
    x = {
        1: [w1, w2],
        2: [w1, w1**2 + 1 + 0.1 * w2, w3],
        3: [w1 * w2, w2 * np.sin(w4)],
        4: [w1, w1**3 + 1 + 0.1 * w2, (w1 + 2) ** 3 + 0.1 * w3],
    }[number]
    return as_adata({f"x{i}": v for i, v in enumerate(x, 1)} | {"w1": w1, "w2": w2, "w3": w3, "w4": w4})


def chemistry(seed=0):
    def rates(_, state):
        a, b, c, d = state
        return np.array([-a + b**2, 2 * a - 2 * b**2 - c * b - d * b, -c * b, c * b - d * b])

    starts = np.random.default_rng(seed).uniform(size=(50, 4))
    times = np.linspace(0, 5, 50)
    states = np.hstack([solve_ivp(rates, (0, 5), start, t_eval=times).y for start in starts])
    return as_adata(
        dict(zip(["A", "B", "C", "D", "dA", "dB", "dC", "dD"], [*states, *rates(0, states)], strict=True))
    )


def chain(seed=0, n=1000, length=20, link=0.7):
    """Each gene is the one before it plus noise. Returns the data and the true skeleton."""
    values = np.random.default_rng(seed).standard_normal((n, length))
    for gene in range(1, length):
        values[:, gene] = link * values[:, gene - 1] + np.sqrt(1 - link**2) * values[:, gene]
    adata = as_adata({f"g{gene}": column for gene, column in enumerate(values.T)})
    return adata, {frozenset([f"g{gene}", f"g{gene + 1}"]) for gene in range(length - 1)}


def independent(kind, seed, n=300, n_genes=10):
    rng, shape = np.random.default_rng(seed), (n, n_genes)
    draw = {
        "gaussian": lambda: rng.standard_normal(shape),
        "student": lambda: rng.standard_t(2, shape),
        "lognormal": lambda: rng.lognormal(0, 1.5, shape),
        "zeros": lambda: rng.lognormal(0, 1, shape) * (rng.random(shape) > 0.87),
        "binary": lambda: rng.random(shape) < 0.4,
    }
    return as_adata(draw[kind]())


def counts(seed, depths, shares, dispersion=0.0):
    """Genes that are independent given each cell's depth: Poisson, or negative binomial."""
    rng = np.random.default_rng(seed)
    means = np.outer(depths, shares / shares.sum())
    if dispersion:
        means *= rng.gamma(1 / dispersion, dispersion, means.shape)
    return as_adata(rng.poisson(means))


def coexpressed(seed=0, n=2000):
    """Counts of 12 genes at uneven depths, of which '0' and '1' share a programme."""
    rng = np.random.default_rng(seed)
    means = np.outer(rng.lognormal(1, 0.4, n), np.ones(12))
    means[:, :2] *= rng.lognormal(0, 0.6, (n, 1))
    return as_adata(rng.poisson(means), batch=rng.choice(["first", "L2/3"], n))


def two_conditions(n=1000):
    """a-b holds in one condition, c-d in both, and e-f changes its sign. Each donor has cells of both."""
    a, b, c, d, e, f = np.random.default_rng(0).standard_normal((6, n))
    ill = np.arange(n) % 2 == 0
    condition = np.where(ill, "$ill$", "L2/3 IT").astype(object)
    condition[:4], condition[4] = "tiny", None
    columns = {"a": a, "b": b + ill * a, "c": c, "d": c + d, "e": e, "f": f + np.where(ill, e, -e)}
    return as_adata(columns, condition=pd.Categorical(condition), donor=np.arange(n) // 100)


def sachs(data):
    return as_adata(pd.read_csv(data / "chd/SachsData.csv").rename(columns=lambda name: name.strip("$")))


def dream4(data):
    for number in range(1, 6):
        stem = data / f"chd/dream4/multifactorial_100_{number}"
        yield as_adata(pd.read_csv(f"{stem}_expression.csv")), pd.read_csv(f"{stem}_edges.csv")


def beeline(data):
    for folder in sorted((data / "chd/beeline").iterdir()):
        edges = pd.read_csv(folder / "refNetwork.csv").rename(columns={"Gene1": "source", "Gene2": "target"})
        yield as_adata(pd.read_csv(folder / "ExpressionData.csv", index_col=0).T), edges


def average_precision(adata, edges, scores=None):
    """Over unordered pairs, each scored by the sum of both directions."""
    from sklearn.metrics import average_precision_score

    scores = adata.varp["chd_scores"].toarray() if scores is None else scores
    true = np.zeros(scores.shape, dtype=bool)
    true[adata.var_names.get_indexer(edges["source"]), adata.var_names.get_indexer(edges["target"])] = True
    upper = np.triu_indices(len(true), 1)
    return average_precision_score((true | true.T)[upper], (scores + scores.T)[upper])
