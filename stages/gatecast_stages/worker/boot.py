"""The script that starts a worker: `python boot.py DESCRIPTOR ROOTS_AS_JSON [PLUGIN_MODULE...]`.

Our package may sit in the user's site-packages, beside versions of numpy and pydantic that are
not the toolchain's. So the folder never joins `sys.path`: only the named packages are found in it.
"""

import json
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder


class NamedPackages:
    def __init__(self, roots: dict[str, str]) -> None:
        self._roots = roots

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._roots[name]]) if name in self._roots else None


if __name__ == "__main__":
    roots = json.loads(sys.argv[2])
    sys.meta_path.insert(0, NamedPackages(roots))
    from gatecast_stages.plugins import import_from_source, named_modules
    from gatecast_stages.worker.server import serve

    import_from_source(roots)
    for name in sys.argv[3:]:
        with suppress(Exception):  # One that declares a repair needs gatecast, which is not here.
            named_modules.append(import_module(name).__name__)
    serve(int(sys.argv[1]))
