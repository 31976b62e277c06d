"""Ebb's Python worker. Ebb runs this with `python -c`, and sends the rest as its first line."""

import sys

# `-c` puts the working directory first, where a user's random.py would hide Python's own.
sys.path[:] = [folder for folder in sys.path if folder]


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("Ebb's worker needs Python 3.10 or later, and this is " + sys.version)

    import json
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    sources = json.loads(sys.stdin.buffer.readline())

    class Importer:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            package, _dot, module = name.partition(".")
            if package != "ebb_worker" or (module or "__init__") not in sources:
                return None
            return ModuleSpec(name, self, is_package=not module)  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: ModuleType) -> None:
            source = sources[module.__name__.partition(".")[2] or "__init__"]
            exec(compile(source, "<" + module.__name__ + ">", "exec"), vars(module))

    sys.meta_path.insert(0, Importer())
    from ebb_worker.server import serve

    serve()


main()
