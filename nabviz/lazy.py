"""Public names that are imported on first use, so that importing a package is instant."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def on_first_use(package: str, homes: Mapping[str, tuple[str, ...]]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `homes` gives the names in each module, or none for itself."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in (names or home.split(".")[-1:]):
                module = import_module(f"{package}.{home}")
                return getattr(module, name) if names else module
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
