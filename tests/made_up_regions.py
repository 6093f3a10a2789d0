"""Device markers written by hand, in microseconds from the start of the launch."""

from made_up import US, Script


def mark(script, name, start, end, sm=0, warp=0, block=0, launch=-1):
    origin = script.rows["launches"][launch]["start"]
    times = {"start": origin + round(start * US), "duration": round((end - start) * US)}
    script.add("regions", **times, device=0, sm=sm, block=block, warp=warp, name=script.builder.names.id(name))


def pipeline(producer="load", launches=2, **options):
    """In 100 us on each of 4 SMs, one warp loads from 0 to 40, and two multiply from 20 to 80."""
    script = Script(**options)
    for _ in range(launches):
        script.launch("relu_kernel", 50)
        script.launch("fused_kernel", 100)
        for sm in range(4):
            mark(script, producer, 0, 40, sm, block=sm)
            for warp in (1, 2):
                mark(script, "phase:matmul_gemm", 20, 80, sm, warp, block=sm)
    return script
