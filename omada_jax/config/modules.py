"""`MODULE:NAME`: finding a user's code, telling its versions apart, and importing it."""

import ast
import contextlib
import dataclasses
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from omada_jax.errors import UserError, unknown_choice
from omada_jax.methods import focal

# The version of each module that is in `sys.modules` now.
_imported: dict[str, tuple[Path, Mapping[str, str]]] = {}


@dataclasses.dataclass(frozen=True)
class Code:
    """One version of a user's part.

    Attributes:
      key: The config key that names it.
      sources: By path under `folder`, the text of its module and of all there that this imports.
    """

    key: str
    spec: str
    folder: Path
    sources: Mapping[str, str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.spec, sorted(self.sources.items()))).encode()).hexdigest()

    @property
    def file(self) -> Path | None:
        return _file_of(self.folder, self.spec.partition(":")[0])

    def load(self) -> Any:
        name, _, attribute = self.spec.partition(":")
        with self.blamed_for("could not be imported"):
            if _imported.get(name) != (self.folder, self.sources) or name not in sys.modules:
                self._import_anew(name)
            names = vars(sys.modules[name])
        if attribute not in names:
            defined = [n for n, value in names.items() if getattr(value, "__module__", "") == name]
            raise unknown_choice(f"name in {self.key}={self.spec}:", attribute, defined)
        return names[attribute]

    @contextlib.contextmanager
    def blamed_for(self, failure: str) -> Iterator[None]:
        """Turns any exception into a message that points at the user's line."""
        try:
            yield
        except Exception as error:
            own = {os.fspath(self.folder / path) for path in self.sources}
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in own]
            where = "".join(f"\n  {f.filename}, line {f.lineno}: {f.line}" for f in frames[-1:])
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{self.key}={self.spec} {failure}. {kind}{cause}{where}") from error

    def _import_anew(self, name: str) -> None:
        """A notebook may hold an older version, and so may bytecode from the same second."""
        for path in self.sources if _is_editable(self.folder, name) else ():
            names = Path(path).with_suffix("").parts
            for depth in range(len(names)):
                sys.modules.pop(".".join(names[: depth + 1]), None)
            with contextlib.suppress(OSError):
                os.remove(importlib.util.cache_from_source(os.fspath(self.folder / path)))
        importlib.invalidate_caches()
        sys.path.insert(0, folder := os.fspath(self.folder))
        try:
            importlib.import_module(name)
        finally:
            sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)  # For imports inside its functions.
        _imported[name] = (self.folder, self.sources)


def is_own(name: str) -> bool:
    return ":" in name


def versions(key: str, spec: str, folders: Sequence[str]) -> Iterator[Code]:
    """The module as `folders`, the working folder and the path hold it. Nothing is imported."""
    name, _, attribute = spec.partition(":")
    if name.endswith(".py") or not all(map(str.isidentifier, [*name.split("."), attribute])):
        raise UserError(
            f"{key} takes MODULE:NAME, not {spec!r}. For `Net` in my_net.py, give my_net:Net; "
            "runtime.parts_dir names the file's folder."
        )
    if name.partition(".")[0] in sys.stdlib_module_names:
        raise UserError(f"{key}={spec}: Python has a module of that name. Rename your file.")
    places = [*filter(None, folders), "", *sys.path, *map(str, _installed_in(name))]
    for folder in dict.fromkeys(Path(os.path.abspath(os.path.expanduser(p))) for p in places):
        if _file_of(folder, name):
            yield Code(key, spec, folder, _sources(folder, name))


def specs_in(config: ConfigDict) -> dict[str, str]:
    network = config.model.net if is_own(config.model.net) else ""
    specs = {"model.net": network, "augment.own": config.augment.own}
    specs["train.loss"] = "" if (loss := config.train.get("loss", "")) == focal.NAME else loss
    specs["generator.own"] = config.generator.get("own", "")
    return {key: spec for key, spec in specs.items() if spec}


def named_in(config: ConfigDict) -> dict[str, Code]:
    folder = config.runtime.parts_dir
    return {key: _find(key, spec, folder) for key, spec in specs_in(config).items()}


def _find(key: str, spec: str, folder: str) -> Code:
    if code := next(versions(key, spec, [folder]), None):
        return code
    file = spec.partition(":")[0].replace(".", "/") + ".py"
    raise UserError(
        f"{key}={spec}: there is no {file} beside the config file, in the working folder or on "
        "Python's path. Save your code in a file there; in a notebook, with %%writefile."
    )


def parameters(part: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(part).parameters if callable(part) else {}


def _installed_in(name: str) -> list[Path]:
    """An editable install need not be on the path."""
    with contextlib.suppress(ValueError):
        found = importlib.util.find_spec(name.partition(".")[0])
        if found and found.origin:
            return [Path(found.origin).parents[found.submodule_search_locations is not None]]
    return []


def _is_editable(folder: Path, name: str) -> bool:
    return not folder.name.endswith("-packages") and name.partition(".")[0] != "omada_jax"


def _file_of(folder: Path, name: str) -> Path | None:
    stem = folder.joinpath(*name.split("."))
    return next(filter(os.path.isfile, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _sources(folder: Path, module: str) -> dict[str, str]:
    """Follows import statements, but not out of an installed package or into ours."""
    sources: dict[str, str] = {}
    waiting = [module]
    for name in waiting:
        file = _file_of(folder, name)
        path = file.relative_to(folder).as_posix() if file else ""
        if file is None or path in sources:
            continue
        sources[path] = file.read_text("utf-8", "surrogateescape")
        parent = name.rpartition(".")[0]
        for other in (parent, *_imports(file, name if file.stem == "__init__" else parent)):
            top = other.partition(".")[0]
            is_near = _is_editable(folder, other) or top == module.partition(".")[0] != "omada_jax"
            if other and is_near and top not in sys.stdlib_module_names:
                waiting.append(other)
    return sources


def _imports(file: Path, package: str) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ImportError, ValueError):  # Importing it will say so.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
