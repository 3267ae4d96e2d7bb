"""The cells of a formula's interactions that no row falls in."""

import math

import numpy as np

from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.language.linear.predictor import DesignBlock
from thetahat.language.model import Model
from thetahat.tables.data import Data, codes_of

#: The most cells that a finding names.
_MOST_NAMED = 100


def _interactions(model: Model) -> list[DesignBlock]:
    """One block for each set of factors that interact."""
    blocks = (block for predictor in model.predictors.values() for block in predictor.blocks)
    return list({frozenset(block.factors): block for block in blocks if len(block.factors) > 1}.values())


def has_interactions(model: Model) -> bool:
    """Whether some data could leave a cell empty."""
    return bool(_interactions(model))


def empty_cell_findings(model: Model, dataset: Data) -> tuple[Finding, ...]:
    """One finding for each set of factors that interact, but do not occur in every combination."""
    if dataset.whole is not None:  # a sample may miss a cell that the frame has
        return ()
    findings = []
    for block in _interactions(model):
        codes = tuple(dataset.rows.columns[codes_of(header)].astype(np.intp) for header in block.factors)
        counts = np.bincount(np.ravel_multi_index(codes, block.shape), dataset.rows.frequencies, math.prod(block.shape))
        empty = np.argwhere(counts.reshape(block.shape) == 0)
        if not len(empty):
            continue
        names = tuple(
            ":".join(f"{header}={model.levels[header][code]}" for header, code in zip(block.factors, cell, strict=True))
            for cell in empty[:_MOST_NAMED]
        )
        message = (
            f"No row has {listing(names, 5)}, so the data say nothing of {len(empty):,} of the {len(counts):,} cells "
            f"of {':'.join(block.factors)}. Merge levels, drop the interaction, or fit the cells that occur: "
            f"m[{', '.join(block.factors)}]."
        )
        findings.append(Finding("empty_cells", names, message))
    return tuple(findings)
