"""The nodes of the latents on some rows: which node each row reads, and which nodes come before it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.rows import Rows
from thetahat.errors import DataError, ModelError
from thetahat.families.traits import ArmaForm, KernelForm
from thetahat.language.factor import arguments_of
from thetahat.language.processes import steps_back
from thetahat.language.series import POSITION, TIME, LaggedColumn
from thetahat.language.steps import availability
from thetahat.likelihood.marginal.integrand import codes_in
from thetahat.likelihood.processes.density import PREDECESSORS, JointDensity, Slot
from thetahat.likelihood.transformed import level_rows
from thetahat.numerics.arrays import Index, Mask
from thetahat.tables.data import codes_of, header_of


@dataclass(frozen=True)
class LatentNodes:
    """One latent's nodes."""

    #: Their numbers among the nodes of all the latents, and for each a row that describes it.
    numbers: Index
    rows: Index
    #: The level of each, in rising order. Points of a process that tie are one node, and have the first's level.
    codes: Index
    #: For a process: the node of each row.
    of_row: Index | None


class NodeNumbering:
    """The rows of a series are sorted. Where the rows hold several data sets, they differ only in their responses."""

    def __init__(self, density: JointDensity, rows: Rows) -> None:
        self.density = density
        self.rows = rows.single(0)
        self.size = 0
        #: For each node, the one that comes before it, or -1. A last entry of -1 lets that be followed too.
        self.previous: Index = np.empty(0, dtype=np.intp)
        self.latents = {name: self._numbered(name) for name in density.laws}
        self.previous = np.append(self.previous, -1)

    def _numbered(self, name: str) -> LatentNodes:
        model, first = self.density.model, self.size
        process = self.density.laws[name].process
        if name not in model.processes:
            codes, rows = self._levels(name)
            previous, of_row = np.full(len(codes), -1), None
        else:
            own = codes_in(self.density.own_leaf(name).args[0], self.rows)
            if isinstance(process, KernelForm):
                rows, node_of_row = self._points(name)
                previous = np.full(len(rows), -1)
            else:
                rows, node_of_row, previous = self._steps(name, own)
            for _ in process.ma if isinstance(process, ArmaForm) else ():  # each needs a node before the first row
                heads = np.flatnonzero(previous < 0)
                previous[heads] = len(rows) + np.arange(len(heads))
                rows, previous = np.append(rows, rows[heads]), np.append(previous, np.full(len(heads), -1))
            codes, of_row = own[rows], first + node_of_row
        self.size += len(rows)
        self.previous = np.append(self.previous, np.where(previous < 0, -1, first + previous))
        return LatentNodes(np.arange(first, self.size), rows, codes, of_row)

    def _levels(self, name: str) -> tuple[Index, Index]:
        """The levels of an ordinary latent that the rows read, and for each a row that has it at its own index."""
        model = self.density.model
        own = self.density.own_leaf(name).args[0]
        indices = [key for key in map(codes_of, model.index_columns[name]) if key in self.rows.columns]
        read = [np.fmax(self.rows.columns[key], 0).astype(np.intp) for key in indices]
        codes = np.unique(np.concatenate([np.arange(model.latents[name].size), *read]))
        rows = np.zeros(len(codes), dtype=np.intp)
        if own.name in self.rows.columns:
            rows[np.searchsorted(codes, codes_in(own, self.rows))[::-1]] = np.arange(self.rows.size)[::-1]
        return codes, rows

    def _points(self, name: str) -> tuple[Index, Index]:
        """A row for each distinct point of a Gaussian process, and each row's point."""
        names = column_names(arguments_of([self.density.model.latent_laws[name]]))
        places = np.array([self.rows.columns[key] for key in names])
        _, rows, point_of_row = np.unique(places, axis=1, return_index=True, return_inverse=True)
        return rows, point_of_row.ravel()

    def _steps(self, name: str, codes: Index) -> tuple[Index, Index, Index]:
        """For each level of a series, its row that has the most rows before it; each row's node; and `previous`."""
        position = self.rows.columns[POSITION]
        model = self.density.model
        is_by_time = model.series is not None and model.index_columns[name] == (model.series.order,)
        node_of_row = np.unique(self.rows.columns[TIME] if is_by_time else codes, return_inverse=True)[1]
        order = np.lexsort((-position, node_of_row))
        rows = order[np.flatnonzero(np.diff(node_of_row[order], prepend=-1))]
        before = np.where(position > 0, np.roll(node_of_row, 1), -1)
        previous = before[rows]
        if ((position > 0) & ((before != previous[node_of_row]) | (before == node_of_row))).any():
            index = header_of(self.density.own_leaf(name).args[0].name)
            raise ModelError(
                f"The series {name} takes one step for each row, but its index {index} does not: a level follows "
                f"itself, or different levels in different series. Write {name}[row] for a value on each row."
            )
        return rows, node_of_row, previous

    def of_slot(self, slot: Slot, rows: Index, columns: Rows) -> Index:
        """The node that a slot reads on some rows, or -1 if there is none. `columns` are those of these rows."""
        latent = self.latents[slot.leaf.name]
        if latent.of_row is None:
            return np.asarray(latent.numbers[np.searchsorted(latent.codes, codes_in(slot.leaf.args[0], columns))])
        return self.before(latent.of_row[rows], slot.steps)

    def before(self, nodes: Index, steps: int) -> Index:
        """The nodes that come so many steps earlier, or -1."""
        for _ in range(steps):
            nodes = self.previous[nodes]
        return nodes

    def of_law(self, name: str) -> tuple[Rows, dict[Slot, Index], Mask]:
        """For each node of a latent: the columns and the nodes that its law reads, and whether it has that law."""
        density, latent = self.density, self.latents[name]
        law, own = density.laws[name], density.own_leaf(name)
        columns = dict(Rows(self.rows.size, self.rows.columns).take(latent.rows).columns)
        columns[own.args[0].name] = latent.codes.astype(float)
        if isinstance(law.process, ArmaForm):
            counts = [self.before(latent.numbers, k + 1) >= 0 for k in range(len(law.process.ar))]
            columns[PREDECESSORS] = np.sum([np.zeros(len(latent.rows)), *counts], axis=0)
        rows = Rows(len(latent.rows), columns)
        read = {
            slot: self.before(latent.numbers, slot.steps) if slot.leaf is own else self.of_slot(slot, latent.rows, rows)
            for slot in density.slots_in(law.formula, law.x)
        }
        return rows, read, self._has_law(name, rows)

    def _has_law(self, name: str, rows: Rows) -> Mask:
        """A node has a flat law if its own needs a lag that its row lacks."""
        model, latent = self.density.model, self.latents[name]
        arguments = arguments_of([model.latent_laws[name]])
        if name not in model.processes or self.density.laws[name].process is not None:
            return np.ones(rows.size, dtype=bool)
        columns = dict(rows.columns)
        for leaf in unknowns(arguments):
            if leaf.name in model.processes and steps_back(leaf):
                earlier = self.of_slot(Slot(leaf, steps_back(leaf)), latent.rows, rows)
                columns[leaf.args[0].name] = np.where(earlier < 0, np.nan, 0.0)
        unlagged = (key for key in column_names(arguments) if not LaggedColumn.named(key).steps)
        if with_gaps := [key for key in unlagged if np.isnan(columns[key]).any()]:
            key = with_gaps[0]
            raise DataError(
                f"The family of {name} needs {key} at every step, but some have none. Fill those cells.", key
            )
        return availability(model, arguments, Rows(rows.size, columns)).of_columns

    def check_levels(self) -> None:
        """Refuse a latent whose distribution reads a column that varies within one of its levels."""
        model = self.density.model
        for name, law in self.density.laws.items():
            if name not in model.processes or isinstance(law.process, KernelForm):
                level_rows(model, name, self.rows)
