"""kernelsight include"""

from kernelsight.toolchain.headers import include_dir


def include() -> None:
    """Print the folder of the device markers' header, for nvcc's -I."""
    print(include_dir())
