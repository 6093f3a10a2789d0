"""A loop of small kernels that needs nothing but the NVIDIA driver, which compiles the PTX below."""

import ctypes
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p
from typing import Any

STEPS, THREADS = 3000, 256
ELEMENTS = 1 << 23

# x[i] = f(x[i]), for each thread's own i.
_KERNEL = """
.visible .entry {name}(.param .u64 x) {{
  .reg .b32 block, width, thread, i; .reg .b64 address; .reg .f32 value;
  ld.param.u64 address, [x];
  mov.u32 block, %ctaid.x; mov.u32 width, %ntid.x; mov.u32 thread, %tid.x;
  mad.lo.u32 i, block, width, thread;
  mad.wide.u32 address, i, 4, address;
  ld.global.f32 value, [address];
  {instruction};
  st.global.f32 [address], value;
}}"""
_INSTRUCTIONS = {
    "scale_kernel": "mul.f32 value, value, 0.5",
    "add_bias_kernel": "add.f32 value, value, 1.0",
    "relu_kernel": "max.f32 value, value, 0.0",
}
PTX = ".version 7.0\n.target sm_52\n.address_size 64" + "".join(
    _KERNEL.format(name=name, instruction=instruction) for name, instruction in _INSTRUCTIONS.items()
)


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(driver, function)(*arguments):
            raise SystemExit(f"{function} failed with error {status}")

    context, module, memory, first = c_void_p(), c_void_p(), c_uint64(), c_float()
    kernels = [c_void_p() for _ in _INSTRUCTIONS]
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", byref(module), PTX.encode())
    for kernel, name in zip(kernels, _INSTRUCTIONS, strict=True):
        call("cuModuleGetFunction", byref(kernel), module, name.encode())
    call("cuMemAlloc_v2", byref(memory), c_size_t(4 * ELEMENTS))
    call("cuMemsetD32_v2", memory, 0, c_size_t(ELEMENTS))
    parameters = (c_void_p * 1)(ctypes.addressof(memory))
    for _ in range(STEPS):
        for kernel in kernels:
            call("cuLaunchKernel", kernel, ELEMENTS // THREADS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
        call("cuMemcpyDtoH_v2", byref(first), memory, c_size_t(4))
    print(f"x[0] after {STEPS} steps: {first.value}")


if __name__ == "__main__":
    main()
