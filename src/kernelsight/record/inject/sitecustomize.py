"""Python imports this at start-up, from the PYTHONPATH that `record --ops` sets. It waits for torch to be imported."""

import ctypes
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(__file__)


def _execute(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _AfterTorch:
    def find_spec(self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None) -> Any:
        if name != "torch":
            return None
        # This stays in place until torch really loads: libraries look for it first, without importing it.
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(torch: ModuleType) -> None:
                del spec.loader.exec_module
                load(torch)
                sys.meta_path.remove(self)
                hooks = importlib.util.spec_from_file_location(
                    "_kernelsight_hooks", os.path.join(_HERE, "torch_hooks.py")
                )
                _execute(hooks).watch(torch, ctypes.PyDLL(os.environ["CUDA_INJECTION64_PATH"]))

            spec.loader.exec_module = load_and_watch
        return spec


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    if "KERNELSIGHT_SPOOL" in os.environ and "CUDA_INJECTION64_PATH" in os.environ:
        sys.meta_path.insert(0, _AfterTorch())
    # This file hides the program's own sitecustomize, if it has one.
    if hidden := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        sys.modules["sitecustomize"] = _execute(hidden)


if __name__ == "sitecustomize":
    _start()
