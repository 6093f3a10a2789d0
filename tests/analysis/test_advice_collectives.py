"""Advice about communication."""

from kernelsight.capture.schema import RangeKind
from kernelsight.core.collectives import Collective
from made_up import ALL_REDUCE, GEMM, US, finding
from made_up_torch import BACKWARD, findings, steps


def collective(script, us, operation="all_reduce", size=25 << 20, group="0"):
    script.launch(ALL_REDUCE, us)
    script.rows["calls"][-1]["collective"] = script.builder.collectives.id(Collective(operation, size, 8, group))


def talking(body, trains=True):
    def step(script):
        script.passes("add", 100)
        script.op(f"{BACKWARD.format('Mm')} > mm" if trains else "mm", GEMM, 100, (4096, 4096), (4096, 2048))
        body(script)

    script = steps(step)
    for row in script.rows["calls"]:
        row.setdefault("collective", -1)
    return script.summary()


def test_the_remedy_for_exposed_communication_fits_the_parallelism():
    def ddp(script):
        with script.range("DistributedDataParallel.forward", RangeKind.RANGE):
            collective(script, 500)

    def remedy(body, **options):
        return finding(talking(body, **options), "exposed-communication").remedy

    assert "bf16_compress_hook" in remedy(ddp)
    assert "reshard_after_forward" in remedy(lambda script: collective(script, 500, "all_gather"))
    assert "micro-batch" in remedy(lambda script: collective(script, 500, "all_to_all"))
    assert "replicas" in remedy(lambda script: collective(script, 500), trains=False)


def test_many_small_collectives_can_be_put_together_only_in_training():
    def body(script):
        for _ in range(40):
            collective(script, 30, size=4096)

    [found] = talking(body).findings
    assert (found.id, found.time_ns) == ("small-collectives", 8 * 40 * 30 * US)
    assert "40 collectives a step of about 4.10 kB" in found.message
    assert [each.id for each in talking(body, trains=False).findings] == ["exposed-communication"]


def test_a_collective_far_under_anothers_bandwidth():
    summary = talking(lambda script: (collective(script, 200), collective(script, 2000, group="1")))
    found = finding(summary, "slow-collective")
    assert "22.9 GB/s" in found.message and "229 GB/s" in found.message
    assert (found.time_ns, finding(summary, "exposed-communication").time_ns) == (8 * 1800 * US, 8 * 400 * US)
    assert not findings(talking(lambda s: (collective(s, 200), collective(s, 400, group="1"))), "slow-collective")


def test_with_one_ranks_trace_time_beyond_the_fastest_equal_call_is_waiting():
    found = finding(talking(lambda s: (collective(s, 20), collective(s, 4000))), "exposed-communication")
    assert "most likely waiting" in found.message and "equal work" in found.remedy
