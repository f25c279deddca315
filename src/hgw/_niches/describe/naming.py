"""Names for niches, from what sets each apart."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

_NOTHING_STANDS_OUT = "Mixed"
_JOINING_SIGNS = "+&|"  # the first that is in no term joins the terms
_LEAST_DIVERGENCE = 0.03  # for a type to name a niche: about a rise from 10% to 13% of the cells
_LEAST_EFFECT = 0.1  # for a gene to name a niche: half of what Cohen calls a small effect
_SHARE_OF_THE_FIRST = 1 / 3  # of the leading term's score, which a further term needs; a convention


def telling_types(counts: NDArray[np.float64], names: Sequence[str]) -> list[dict[str, float]]:
    """Score each niche's types by p log(p / q), for their shares p there and q elsewhere.

    That favours neither a type that is common everywhere nor one that is enriched but hardly present.
    """
    rest = counts.sum(axis=0) - counts
    inside, outside = (
        (part + 0.5 / len(names)) / (part.sum(axis=1, keepdims=True) + 0.5) for part in (counts, rest)
    )
    scores = inside * np.log(inside / outside) * (counts > 0)
    return [_ranked(row, names, _LEAST_DIVERGENCE) for row in scores]


def telling_genes(effects: NDArray[np.float64], names: Sequence[str]) -> list[dict[str, float]]:
    """Score each niche's genes by their effect sizes."""
    return [_ranked(row, names, _LEAST_EFFECT) for row in effects]


def compose_names(
    terms: list[dict[str, float]], n_terms: int, tie_breakers: Callable[[], list[dict[str, float]]]
) -> list[str]:
    """Join each niche's leading `terms`. Namesakes get the term that most sets them apart, or a number."""
    leading = [
        [term for term in list(own)[:n_terms] if own[term] >= _SHARE_OF_THE_FIRST * max(own.values())]
        for own in terms
    ]
    used = "".join(term for own in leading for term in own)
    sign = next((sign for sign in _JOINING_SIGNS if sign not in used), "and")
    names = [f" {sign} ".join(own) or _NOTHING_STANDS_OUT for own in leading]
    # "A + B" and "B + A" would differ as text, but not to a reader.
    alike = [[other for other, theirs in enumerate(leading) if set(theirs) == set(own)] for own in leading]
    if any(len(group) > 1 for group in alike):
        further = tie_breakers()
        for niche, group in enumerate(alike):
            rivals = [further[other] for other in group if other != niche]
            leads = {
                term: score - max(rival.get(term, 0) for rival in rivals)
                for term, score in further[niche].items()
                if rivals and term not in leading[niche]
            }
            if leads and max(leads.values()) > 0:
                names[niche] += f" ({max(leads, key=leads.__getitem__)})"
    return _numbered(names)


def _ranked(scores: NDArray[np.float64], names: Sequence[str], least: float) -> dict[str, float]:
    order = np.argsort(-scores, kind="stable")
    return {str(names[index]): float(scores[index]) for index in order[scores[order] >= least]}


def _numbered(names: list[str]) -> list[str]:
    counts, taken, unique = Counter(names), set(names), []
    for name in names:
        number = 1
        while counts[name] > 1 and f"{name} #{number}" in taken:
            number += 1
        unique.append(f"{name} #{number}" if counts[name] > 1 else name)
        taken.add(unique[-1])
    return unique
