"""How the parts of a fit are pickled and deep-copied, where that differs from their attributes. Importing enrols them.

Families travel by name, tables without their source, and a solution without its objective, which holds compiled code.
"""

import copyreg
from dataclasses import fields
from typing import Any

from thetahat.engine.graph import Expr
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.model.problem import Problem
from thetahat.solve.objective import criterion
from thetahat.solve.solution import Solution
from thetahat.tables import Table
from thetahat.tables.packing import PackedTable, packed


def _pack_member(member: Member) -> tuple[Any, ...]:
    return _member, (member.family.name, member.written, tuple(member.spelling.arguments))


def _member(name: str, written: tuple[Expr, ...], arguments: tuple[str, ...]) -> Member:
    family = FAMILIES[name]
    spelling = next((s for s in family.spellings if tuple(s.arguments) == arguments), family.usual)
    return Member(family.special_case(*spelling.to_usual(*written)), written, spelling)


def _pack_solution(solution: Solution) -> tuple[Any, ...]:
    names = (field.name for field in fields(solution) if field.name not in ("problem", "objective"))
    return _solution, (solution.problem, {name: getattr(solution, name) for name in names})


def _solution(problem: Problem, values: dict[str, Any]) -> Solution:
    return Solution(problem, criterion(problem), **values)


copyreg.pickle(Member, _pack_member)
copyreg.pickle(Solution, _pack_solution)
copyreg.pickle(Table, packed)
copyreg.pickle(PackedTable, packed)
