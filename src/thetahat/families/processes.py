"""The distributions of latents whose levels depend on each other. Each is that of one level on its own."""

from __future__ import annotations

from collections.abc import Callable

from thetahat.engine.graph import ZERO, Expr
from thetahat.families.base import POSITIVE, REAL, Argument
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import ArmaForm, KernelForm


class GaussianProcess(Member):
    """It has mean 0, and the correlation of two points falls with their distance."""

    def __init__(self, form: KernelForm) -> None:
        super().__init__(FAMILIES["normal"], [ZERO, form.sd])
        self.name = "gp"
        self._form = form

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        return GaussianProcess, (self._form,)

    def arguments(self) -> list[Argument]:
        lengths = [Argument(length, POSITIVE, "gp's length") for length in dict.fromkeys(self._form.lengths)]
        coordinates = [Argument(coordinate, REAL, "gp's at") for coordinate in self._form.coordinates]
        return [Argument(self._form.sd, POSITIVE, "gp's sd"), *lengths, *coordinates]

    def map(self, change: Callable[[Expr], Expr]) -> GaussianProcess:
        kernel, sd, lengths, coordinates = self._form
        return GaussianProcess(
            KernelForm(kernel, change(sd), tuple(map(change, lengths)), tuple(map(change, coordinates)))
        )

    def process_form(self) -> KernelForm:
        return self._form


class LatentArma(Member):
    """`spread` is the standard deviation of the stationary distribution."""

    def __init__(self, form: ArmaForm, spread: Expr) -> None:
        super().__init__(FAMILIES["normal"], [form.mean, spread])
        self.name = "arma"
        self._form = form

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        return LatentArma, (self._form, self.written[1])

    def arguments(self) -> list[Argument]:
        form = self._form
        coefficients = [Argument(coefficient, REAL, "arma's coefficient") for coefficient in (*form.ar, *form.ma)]
        return [Argument(form.mean, REAL, "arma's mean"), Argument(form.sd, POSITIVE, "arma's sd"), *coefficients]

    def map(self, change: Callable[[Expr], Expr]) -> LatentArma:
        return LatentArma(self._form.map(change), change(self.written[1]))

    def process_form(self) -> ArmaForm:
        return self._form
