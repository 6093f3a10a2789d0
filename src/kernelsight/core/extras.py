"""The packages that only some commands need."""

from importlib.util import find_spec

from kernelsight.core.errors import MachineError


def require(purpose: str, *modules: str, extra: str | None = None) -> None:
    """Raises with the command that installs them. Without `extra`, each module is an extra of its own name."""
    if missing := [module for module in modules if not find_spec(module)]:
        extras = extra or ",".join(missing)
        raise MachineError(f"{purpose} needs {' and '.join(missing)}. Run `pip install 'kernelsight[{extras}]'`.")
