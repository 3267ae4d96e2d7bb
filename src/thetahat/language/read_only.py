"""The mappings that a `Model` hands out."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

_Value = TypeVar("_Value")


class ReadOnly(dict[str, _Value]):
    """A dict that refuses changes. Unlike a `MappingProxyType`, it can be pickled and written as JSON."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A Model cannot be changed. Its with_... methods give a changed copy.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return ReadOnly, (dict(self),)
