"""The framework operator behind a launch."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Operator:
    """What the framework was running when it launched a kernel."""

    stack: tuple[str, ...]
    """Nested operator names, outermost first: `("aten::linear", "aten::addmm")`."""

    shapes: tuple[tuple[int, ...], ...] = ()
    """Sizes of the innermost operator's arguments, empty for one that is no tensor."""

    dtypes: tuple[str, ...] = ()
    """Their types as torch names them (`bfloat16`), empty for one that is no tensor."""

    module: str = ""
    """The innermost module's path: `ResNet.layer1.0.conv1`."""

    module_type: str = ""
    """That module's class: `Conv2d`."""

    @property
    def name(self) -> str:
        return self.stack[-1] if self.stack else ""
