"""Fails if some files of a crate import each other in a circle.

A name counts as imported from the file that defines it, also where a `pub use` passes it on.
"""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^ *(pub(?:\(\w+\))? )?use ([^;]*);", re.MULTILINE)
COMMENT_OR_TEXT = re.compile(r"""//.*|'"'|"(?:\\.|[^"\\])*\"""")
QUALIFIED = re.compile(r"(?<![\w:$])(?<!pub\(in )[a-z_]+(?:::\w+)+")


def expanded(tree: str) -> Iterator[str]:
    """The paths of a `use`, such as `a::b` and `a::c` for `a::{b, c}`."""
    prefixes = [""]
    for name, after in re.findall(r"([\w:]*)(?: as \w+)?\s*([{},]|$)", tree):
        if after == "{":
            prefixes.append(prefixes[-1] + name)
        elif name:
            yield (prefixes[-1] + name).removesuffix("::self")
        if after == "}":
            prefixes.pop()


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Module, Path] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            if parts != ("main",):
                self.files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = file
        self.code = {
            module: COMMENT_OR_TEXT.sub("", file.read_text().split("#[cfg(test)]\nmod tests")[0])
            for module, file in self.files.items()
        }

    def uses(self, module: Module, public: bool) -> list[str]:
        trees = [tree for pub, tree in USE.findall(self.code[module]) if bool(pub) == public]
        return [path for tree in trees for path in expanded(tree)]

    def definer(self, user: Module, path: str) -> Module:
        """The module that defines what `path` names. For another crate's name, it is `user`."""
        first, *rest = path.split("::")
        if first == "super":
            return self.definer(user[:-1], "::".join(rest if "super" in rest else ["self", *rest]))
        whole = {"crate": (), "self": user}.get(first, (*user, first)) + tuple(rest)
        length = max(size for size in range(len(whole) + 1) if whole[:size] in self.files)
        module = whole[:length]
        for export in self.uses(module, public=True):
            if whole[length:][:1] == (export.split("::")[-1],):
                return self.definer(module, export)
        return module

    def imports(self, module: Module) -> set[Path]:
        paths = self.uses(module, public=False) + QUALIFIED.findall(USE.sub("", self.code[module]))
        return {self.files[self.definer(module, path)] for path in paths} - {self.files[module]}


def main() -> None:
    roots = subprocess.check_output(["git", "ls-files", "*src/lib.rs"], text=True).split()
    for crate in (Crate(Path(root).parent) for root in roots):
        graph = {file: crate.imports(module) for module, file in crate.files.items()}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as circle:
            sys.exit("Each is imported by the next: " + ", ".join(map(str, circle.args[1])))


if __name__ == "__main__":
    main()
