"""Edges between cells: which of a target's ancestors are reported, and which may be spill-over.

The search sees twice the genes: first a cell's own, then their means over its neighbours. All of the cell's own
genes may be ancestors, and so may the target itself next door. They are what an edge is given, not edges.
"""

from dataclasses import replace

import numpy as np

from hgw._discovery.arrays import Floats, Mask
from hgw._discovery.edges import Measure
from hgw._discovery.plan import Finding, Link, Term

# An edge is marked if stray transcripts could account for this share of the correlation of its two genes.
_SPILLED = 0.25
# An edge must keep this share of its strength without the other ancestors, and with only the target next door.
# A source that does not merely cancels the noise of another ancestor.
_ALONE = 0.5


def with_own_genes(allowed: Mask) -> Mask:
    """Return sources x targets among twice the genes, from the pairs that are allowed between cells."""
    same, is_target = np.eye(len(allowed), dtype=bool), allowed.any(axis=0)
    return np.pad(np.vstack([~same, allowed | same]) & is_target, ((0, 0), (0, len(allowed))))


def between_cells(finding: Finding, measure: Measure, correlations: Floats, coexpression: Floats) -> Finding:
    """Keep the links from other genes in the neighbours."""
    n_genes, target = len(coexpression), finding.target

    def holds_alone(link: Link) -> bool:
        terms = [link.term or Term(link.source)]
        full, alone, beside_itself = (
            measure.strengths(target, terms, given).overall[0]
            for given in (finding.sources, [], [target + n_genes])
        )
        return bool(min(alone * full, beside_itself * full) > _ALONE * full**2)

    def may_be_spillover(link: Link) -> bool:
        # A transcript that strays makes a gene follow itself next door, and with it every gene that it goes with.
        gene = link.source - n_genes
        straying = max(correlations[gene, link.source], correlations[target, target + n_genes], 0)
        together = np.array([coexpression[gene, target], correlations[gene, target]])
        return bool(link.sign) and (straying * together / correlations[link.source, target]).max() > _SPILLED

    links = [
        replace(link, acts_with=measure.partners(finding, link.source), spillover=may_be_spillover(link))
        for link in finding.links
        if link.source >= n_genes and link.source != target + n_genes and holds_alone(link)
    ]
    pvalue = max(finding.pvalue, min((link.pvalue for link in links), default=1.0))
    return replace(finding, links=links, level=finding.level if links else None, pvalue=pvalue)
