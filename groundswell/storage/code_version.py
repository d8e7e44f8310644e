"""The code version of a method: a digest of its module and of every module of the project that it imports."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import xxhash

_FOLLOWED_PACKAGES = ("groundswell", "assets")
# A regular expression, as parsing every module would add a third of a second to each command.
_IMPORT_PATTERN = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


@cache
def compute_code_version(module_name: str) -> str:
    """A package that is loaded lazily counts with all the modules that its `__init__.pyi` exports from."""
    visited: set[str] = set()
    pending = [module_name]
    while pending:
        if (name := pending.pop()) not in visited:
            visited.add(name)
            pending += _find_imports(name)
    return xxhash.xxh3_64_hexdigest("".join(_read_source(name) for name in sorted(visited)).encode())


@cache
def _find_imports(module_name: str) -> list[str]:
    """Candidate names: `from a import b` gives `a` and `a.b`, of which only modules have source."""
    names = []
    for source, imported, plain_import in _IMPORT_PATTERN.findall(_read_source(module_name)):
        source = f"{module_name}{source}".rstrip(".") if source.startswith(".") else source or plain_import
        if source.partition(".")[0] in _FOLLOWED_PACKAGES:
            names += [f"{source}.{name}" for name in re.findall(r"\w+", imported)]
            if source not in _FOLLOWED_PACKAGES:  # The root package exports every subject.
                names.append(source)
    return names


@cache
def _read_source(module_name: str) -> str:
    root_name, *parts = module_name.split(".")
    spec = find_spec(root_name) if root_name else None
    for location in (spec.submodule_search_locations if spec else None) or ():
        path = Path(location, *parts)
        for candidate in (path.with_suffix(".py"), path / "__init__.pyi", path / "__init__.py"):
            if candidate.is_file():
                return candidate.read_text(encoding="utf-8")
    return ""
