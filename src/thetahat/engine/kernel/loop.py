"""A plan written out as one function: a loop over items, each a problem on a chunk of rows, around a loop over rows.

    status = kernel(theta, dataset_index, out, table, problems, width, first, last)

It is a builtin function to Python, and the first four arguments are contiguous NumPy arrays: going through ctypes, or
asking NumPy for an address, would take longer than a small call. It drops the GIL, and trusts its caller.
`table` holds the number of rows, of chunks and of data sets, whether there are weights, and then an address
and a stride between them for the weights and for each stream. `out` has shape (problems, outputs, chunks) for sums and
(outputs, problems, rows) for values. Every array of rows is at least one vector long.
"""

import math
from collections.abc import Collection, Iterable, Mapping

from thetahat.engine.graph import CONSTANT, GATHER, ONE, PARAMETER, Expr, walk
from thetahat.engine.kernel.code import Code, Value, muladd, select
from thetahat.engine.kernel.elementary import lowered_power
from thetahat.engine.kernel.forms import form
from thetahat.engine.kernel.library import python_function
from thetahat.engine.kernel.plan import KernelPlan, total
from thetahat.engine.kernel.voigt import highest_order
from thetahat.engine.ops import power, subtract

#: Rows to an item. It fixes the order of the additions, whatever the number of threads.
CHUNK = 2048
#: Bits of the status.
INFINITE_FACTOR, NO_SUCH_DATASET, NAN_SUM = 1, 2, 4

ARRAY_DATA = object.__basicsize__ // 8  # NumPy's ABI puts the data pointer straight after the object's header


def source(plan: KernelPlan, layout: Mapping[str, int], lanes: int, has_fma: bool, plain: Collection[Expr] = ()) -> str:
    """The kernel as LLVM IR. In the row loop, the `plain` nodes are written as plain products."""
    code = Code(has_fma)
    code.voigt_order = highest_order(walk([*plan.terms, *(plan.finish or ())]))
    _Loop(code, plan, layout, lanes, plain)
    return module(code, lanes)


def module(code: Code, lanes: int, helpers: Iterable[str] = ()) -> str:
    """The function `kernel` with this body, and the lines of any functions that it calls."""
    return "\n".join(
        [
            "define ptr @kernel(ptr %self, ptr %args, i64 %count) #0 {",
            *code.lines,
            "}",
            *helpers,
            *sorted(code.declarations),
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{64 * lanes}" }}',
            '!0 = !{!"branch_weights", i32 1, i32 1000}',
        ]
    )


class _Loop:
    """Writes the function into `code` as it is made."""

    def __init__(
        self, code: Code, plan: KernelPlan, layout: Mapping[str, int], lanes: int, plain: Collection[Expr]
    ) -> None:
        self.plan, self.layout, self.lanes, self.plain, self.code = plan, layout, lanes, plain, code
        self.zero = Value(self.code, "", 1).like(0)
        self.scalars: dict[Expr, Value] = {}
        self.vectors: dict[Expr, Value] = {}
        self._open_item()
        self._hoist()
        if plan.finish is None:
            self._close_item(self._store_rows())
        else:
            self._close_item(self._finish(plan.finish, *self._sum_rows()))

    def _integer(self, text: str) -> Value:
        return Value(self.code, text, 1, "i64")

    def _at(self, pointer: str, index: Value | int) -> str:
        return self.code.let(f"getelementptr double, ptr {pointer}, {self._integer('').like(index)}")

    def _load(self, pointer: str, index: Value | int, element: str = "double", lanes: int = 1) -> Value:
        blank = Value(self.code, "", lanes, element)
        return blank.derive(f"load {blank.type}, ptr {self._at(pointer, index)}, align 8")

    def _open_item(self) -> None:
        code = self.code
        code.begin("entry")
        args = [self._load("%args", k, "ptr") for k in range(8)]
        theta, dataset_index, self.out, table = (self._load(array.text, ARRAY_DATA, "ptr").text for array in args[:4])
        for name, number in zip(("problems", "width", "first", "last"), args[4:], strict=True):
            code.write(f"%{name} = {python_function('i64', 'PyLong_AsLongLong', str(number))}")
        code.write(f"%thread = {python_function('ptr', 'PyEval_SaveThread')}", "br label %item")
        code.begin("item")
        code.write("%i = phi i64 [%first, %entry], [%i.next, %item.end]")
        code.write("%status = phi i64 [0, %entry], [%status.next, %item.end]")
        self.size, self.chunks, n_datasets, self.weighted = (self._load(table, k, "i64") for k in range(4))
        # Problems vary fastest, so that a chunk of shared data stays in the cache.
        self.problems = self._integer("%problems")
        self.chunk = self._integer("%i").apply("udiv", self.problems)
        self.problem = self._integer("%i") - self.chunk * self.problems
        which = self._load(dataset_index, self.problem, "i64")
        code.write(f"br i1 {which.compare('ult', n_datasets).text}, label %prologue, label %exit")
        code.begin("prologue")
        self.theta = self._at(theta, self.problem * self._integer("%width"))
        self.weights, *self.streams = (
            self._at(self._load(table, 4 + 2 * k, "ptr").text, which * self._load(table, 5 + 2 * k, "i64"))
            for k in range(1 + len(self.plan.streams))
        )
        self.start = self.chunk * CHUNK
        self.stop = select(self.start + CHUNK < self.size, self.start + CHUNK, self.size)
        self.length = select(self.size < self.lanes, self.lanes, self.size)

    def _close_item(self, status: Value) -> None:
        self.code.write("br label %item.end")
        self.code.begin("item.end")
        self.code.write(f"%status.next = or {status}, %status", "%i.next = add i64 %i, 1")
        self.code.write("%more = icmp slt i64 %i.next, %last", "br i1 %more, label %item, label %exit")
        self.code.begin("exit")
        self.code.write(f"%outcome = phi i64 [{NO_SUCH_DATASET}, %item], [%status.next, %item.end]")
        self.code.write(python_function("void", "PyEval_RestoreThread", "ptr %thread"))
        self.code.write(f"%result = {python_function('ptr', 'PyLong_FromLongLong', 'i64 %outcome')}", "ret ptr %result")

    def _hoist(self) -> None:
        for k, node in enumerate(self.plan.extras):
            self.scalars[node] = self._load(self.theta, self._integer("%width") - (len(self.plan.extras) - k))
        streams = set(self.plan.streams)
        args = (arg for node in self.plan.nodes if node.by_row and node not in streams for arg in node.args)
        fixed = [node for node in dict.fromkeys([*self.plan.terms, *args]) if not node.by_row]
        for node, value in zip(fixed, self._scalar(fixed), strict=True):
            self.vectors[node] = value.spread(self.lanes)

    def _scalar(self, roots: Iterable[Expr]) -> list[Value]:
        roots = list(roots)
        for node in walk(roots, stop=self.scalars):
            if node in self.scalars:
                continue
            if node.op is CONSTANT:
                self.scalars[node] = self.zero.like(node.number)
            elif node.op is PARAMETER or node.op is GATHER:
                self.scalars[node] = self._load(self.theta, position(node, self.layout))
            else:
                self.scalars[node] = write_node(node, self.scalars)
        return [self.scalars[root] for root in roots]

    def _vector(self, root: Expr, row: Value) -> Value:
        for node in walk([root], stop=self.vectors.keys() | self.plan.streams):
            if node in self.vectors:
                continue
            if node in self.plan.streams:
                self.vectors[node] = self._load(self.streams[self.plan.streams.index(node)], row, lanes=self.lanes)
            elif node.op is GATHER:
                self.vectors[node] = self._gather(self.layout[node.name], self.vectors[node.args[0]])
            elif node in self.plain:
                self.vectors[node] = self.vectors[node.args[0]] * self.vectors[node.args[1]]
            else:
                self.vectors[node] = write_node(node, self.vectors)
        return self.vectors[root]

    def _gather(self, offset: int, index: Value) -> Value:
        whole = select(index > 0, index, 0).cast("fptosi", "i32")
        pointers = self.code.let(f"getelementptr double, ptr {self._at(self.theta, offset)}, {whole}")
        args = (index.type_of("ptr"), pointers), ("i32", "8"), (index.type_of("i1"), "splat (i1 true)")
        name = f"llvm.masked.gather.v{self.lanes}f64.v{self.lanes}p0"
        return Value(self.code, self.code.call(index.type, name, *args, (index.type, "poison")), self.lanes)

    def _open_rows(self, phis: Iterable[str] = ()) -> Value:
        """Begin the row loop, and give the first row of the vector. The last vector steps back to end with the data."""
        latest = self.length - self.lanes
        self.code.write("br label %rows.before")
        self.code.begin("rows.before")
        self.code.write("br label %rows")
        self.code.begin("rows")
        self.code.write(f"%row = phi i64 [{self.start.text}, %rows.before], [%row.next, %rows.end]", *phis)
        return select(self._integer("%row") < latest, self._integer("%row"), latest)

    def _close_rows(self) -> None:
        self.code.write("br label %rows.end")
        self.code.begin("rows.end")
        self.code.write(f"%row.next = add i64 %row, {self.lanes}", f"%left = icmp slt i64 %row.next, {self.stop.text}")
        self.code.write("br i1 %left, label %rows, label %epilogue")
        self.code.begin("epilogue")

    def _store_rows(self) -> Value:
        origin, stride = self._at(self.out, self.problem * self.length), self.problems * self.length
        row = self._open_rows()
        for k, term in enumerate(self.plan.terms):
            self.code.write(f"store {self._vector(term, row)}, ptr {self._at(origin, stride * k + row)}, align 8")
        self._close_rows()
        return self._integer("0")

    def _sum_rows(self) -> tuple[list[Value], Value]:
        """The vectors of sums, and the lanes in which any row counted."""
        code, lanes = self.code, self.lanes
        sums = [Value(code, f"%sum{k}", lanes) for k in range(len(self.plan.terms))]
        seen = Value(code, "%seen", lanes, "i1")
        row = self._open_rows(
            f"{x.text} = phi {x.type} [zeroinitializer, %rows.before], [{x.text}.next, %rows.end]"
            for x in [*sums, seen]
        )
        # Without weights the address is that of one vector of ones. The rows stepped back over have been counted.
        weight = self._load(self.weights, row * self.weighted, lanes=lanes)
        lane = Value(code, f"<{', '.join(f'i64 {k}' for k in range(lanes))}>", lanes, "i64")
        live = weight.compare("une", 0) & lane.compare("sge", (self._integer("%row") - row).spread(lanes))
        code.write(f"%seen.next = or {live}, %seen")
        for term, running in zip(self.plan.terms, sums, strict=True):
            updated = select(live, muladd(self._vector(term, row), weight, running), running)
            code.write(f"{running.text}.next = bitcast {updated} to {updated.type}")
        self._close_rows()
        return [Value(code, f"{x.text}.next", lanes) for x in sums], Value(code, "%seen.next", lanes, "i1")

    def _finish(self, outputs: Iterable[Expr], sums: list[Value], seen: Value) -> Value:
        for k, vector in enumerate(sums):
            self.scalars[total(k)] = add_lanes(vector)
        counted = Value(self.code, seen.any(), 1, "i1")
        origin = self._at(self.out, self.problem * self.plan.outputs * self.chunks + self.chunk)
        status = self._integer("0")
        for k, value in enumerate(self._scalar(outputs)):
            self.code.write(f"store {select(counted, value, 0)}, ptr {self._at(origin, self.chunks * k)}")
            status = select(value.compare("uno", value), NAN_SUM, status) if self.plain else status
        for factor in self._scalar(self.plan.factors):
            status = select(abs(factor).compare("oeq", math.inf), status | INFINITE_FACTOR, status)
        return status


def position(node: Expr, layout: Mapping[str, int]) -> int:
    """Where in a problem's parameters to find a parameter, or a gather by a constant."""
    return layout[node.name] + (int(max(0, node.args[0].number)) if node.op is GATHER else 0)


def write_node(node: Expr, known: Mapping[Expr, Value]) -> Value:
    """A node whose arguments are known."""
    if node.op is power and node.by_row and node.args[1].op is subtract and node.args[1].args[1] is ONE:
        base, exponent = node.args
        if (above := known.get(base ** exponent.args[0])) is not None:
            return lowered_power(known[base], known[exponent], above)
    found = form(node)
    assert found is not None
    return found.write(*(known[arg] for arg in node.args))


def add_lanes(vector: Value) -> Value:
    """The sum of a vector's numbers."""
    name = f"llvm.vector.reduce.fadd.v{vector.lanes}f64"
    vector.code.declarations.add(f"declare double @{name}(double, {vector.type})")
    return Value(vector.code, vector.code.let(f"call reassoc double @{name}(double -0.0, {vector})"), 1)
