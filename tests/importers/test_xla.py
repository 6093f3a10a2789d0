"""The profiles of JAX and TensorFlow. Their events are made up, in the forms that real ones have."""

import gzip
import random

import pytest

import kernelsight
from importers.xplanes import DETAILS, STEP, STREAM, Profile, instruction, message, program, shape
from kernelsight.capture.schema import TransferKind
from kernelsight.core.chips import Kernel
from kernelsight.core.costs import cost_of
from kernelsight.core.errors import InputError
from kernelsight.core.hlo.operators import is_jitted
from kernelsight.core.operators import Arguments
from kernelsight.core.stacks import FrameKind
from kernelsight.importers.xla import trace
from kernelsight.phases.labels import label

IN_STEP = {"hlo_module": "jit_step", "program_id": 7}
COPIES = (14, "Stream #14(MemcpyH2D)")


@pytest.fixture(params=["xplane", "trace"])
def load(request, tmp_path):
    suffix = {"xplane": ".xplane.pb", "trace": ".trace.json.gz"}[request.param]
    return lambda profile: kernelsight.load(getattr(profile, request.param)(tmp_path / f"host{suffix}"))


@pytest.fixture
def load_xplane(tmp_path):
    return lambda profile: kernelsight.load(profile.xplane(tmp_path / "host.xplane.pb"))


def rows(capture, table="launches"):
    return capture.table(table).to_pylist()


def operators(capture):
    return [capture.operators[row["operator"]] if row["operator"] >= 0 else None for row in rows(capture)]


def places(capture, table="launches"):
    lines = (capture.stacks[row["stack"]].user_line if row["stack"] >= 0 else None for row in rows(capture, table))
    return [line and (line.file, line.line) for line in lines]


def labels(capture):
    kernels = [capture.kernels[row["kernel"]].name for row in rows(capture)]
    return [label(*each).l1 for each in zip(kernels, operators(capture), strict=True)]


def names(capture, table):
    return [capture.names[row["name"]] for row in rows(capture, table)]


def cost(operator):
    found = cost_of(operator.name, Arguments(operator.shapes, operator.dtypes, operator.scalars))
    return found.flops, found.bytes


def jitted():
    profile = Profile({"jit_step(7)": STEP})
    for at, name in enumerate(("ynn_fusion", "subtract_exponential_fusion", "dot"), 1):
        profile.launch(f"fusion_{at}", 20 * at, hlo_op=name, **IN_STEP)
    return profile


def test_work_is_counted_once_and_to_the_nanosecond(load):
    profile = Profile()
    profile.launch("gemm.kd", 100, 2.501)
    profile.gpu("MemcpyH2D", 120, 3, COPIES, memcpy_details="kind_src:pageable kind_dst:device size:4096 async:1")
    profile.gpu("Memset", 130, 1, memset_details="kind:device num_bytes:64 async:1")
    profile.gpu("MemoryAlloc", 135, 1, memalloc_details="kind:device num_bytes:64")
    profile.gpu("fusion.1", 110, 2.501, (3735928562, "XLA Ops"))
    profile.gpu("other", 140, 7, STREAM, "/device:GPU:3", kernel_details=DETAILS)
    capture = load(profile)
    launches = rows(capture)
    assert [(row["start"], row["duration"], row["device"]) for row in launches] == [
        (10_000, 2501, 0),
        (40_000, 7000, 1),
    ]
    assert (launches[0]["call_start"], launches[0]["call_duration"], launches[0]["stream"]) == (0, 4000, 13)
    assert capture.kernels[launches[0]["kernel"]] == Kernel("gemm", (4, 2, 1), (128, 1, 1), 32, 1040)
    assert [(row["kind"], row["bytes"], row["pageable"]) for row in rows(capture, "transfers")] == [
        (TransferKind.HOST_TO_DEVICE, 4096, True),
        (TransferKind.of_name("Memset"), 64, False),
    ]


def test_work_on_a_renamed_line_still_counts(load):
    profile = Profile()
    profile.gpu("gemm", 10, 5, (13, "CUPTI overhead"), kernel_details=DETAILS)
    profile.gpu("ACTIVITY_BUFFER_REQUEST", 20, 5, (13, "CUPTI overhead"))
    assert [(row["stream"], row["duration"]) for row in rows(load(profile))] == [(13, 5000)]


def test_a_real_program_gives_operators_shapes_and_lines(load_xplane):
    capture = load_xplane(jitted())
    forward, _, backward = operators(capture)
    assert (capture.manifest.title, capture.manifest.devices[0].capability) == ("JAX profile", (9, 0))
    assert labels(capture) == ["matmul", "softmax", "matmul"]
    assert places(capture) == [("model.py", 3), ("model.py", 4), ("model.py", 3)]
    assert cost(forward) == cost(backward) == (2 * 16 * 32 * 64, 4 * (16 * 32 + 32 * 64 + 16 * 64))
    assert (forward.is_backward, backward.is_backward) == (False, True)
    assert is_jitted(operators(capture))
    assert not any("someone" in frame.file for stack in capture.stacks for frame in stack.frames)


@pytest.mark.parametrize("name", ["host.trace.json.gz", "perfetto_trace.json.gz"])
def test_a_trace_takes_its_programs_from_the_xplane_beside_it(tmp_path, name):
    path = jitted().trace(tmp_path / name)
    assert places(kernelsight.load(path)) == [None] * 3
    beside = jitted().xplane(tmp_path / "host.xplane.pb")
    assert places(kernelsight.load(path)) == [("model.py", 3), ("model.py", 4), ("model.py", 3)]
    beside.write_bytes(beside.read_bytes()[:50])
    assert places(kernelsight.load(path)) == [None] * 3


def test_without_a_program_the_events_name_what_they_can(load):
    profile = Profile()
    path = "jit(step)/transpose(jvp(Net))/Dense_0/dot_general"
    profile.launch("sm90_x", 10, hlo_op="custom-call.3", name=path, **IN_STEP)
    profile.launch("k", 30, hlo_op="input_reduce_fusion.2", source_file="/a/b/net.py", source_line=12, **IN_STEP)
    capture = load(profile)
    product = operators(capture)[0]
    assert labels(capture) == ["matmul", "reduction"]
    assert (product.module, product.module_type, product.is_backward) == ("Net.Dense_0", "Dense", True)
    assert places(capture) == [None, ("net.py", 12)]


def layers():
    """Two layers whose fusions are alike, after a change of layout that XLA added."""

    def body(first, opcode):
        parameter = instruction(first, f"p{first}", "parameter", shape(8, 16))
        return [parameter, instruction(first + 1, f"r{first}", opcode, shape(8, 16), [first])]

    config = '{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"lhs_batch_dimensions":[]}}'
    gemm = (28, "__cublas$gemm"), (43, config)
    mesh = message((1, message((1, message((2, 2))), (1, message((2, 4))))), (2, message((1, 1))))
    entry = [
        instruction(10, "x", "parameter", shape(8, 16)),
        instruction(11, "w", "parameter", shape(16, 16)),
        instruction(12, "fusion.1", "fusion", shape(8, 16), [10], (38, 1)),
        instruction(13, "custom-call.1", "custom-call", shape(8, 16), [12, 11], *gemm, line=5),
        instruction(14, "fusion.108", "fusion", shape(8, 16), [13], (38, 2), line=6),
        instruction(15, "custom-call.2", "custom-call", shape(8, 16), [14, 11], *gemm, line=7),
        instruction(16, "fusion.110", "fusion", shape(8, 16), [15], (38, 3), line=8),
        instruction(17, "all-reduce-start", "all-reduce-start", shape(8, 16), [16], (93, mesh), line=9),
    ]
    return Profile({"jit_step(7)": program("jit_step", body(1, "transpose"), body(3, "tanh"), body(5, "tanh"), entry)})


def test_the_kernels_of_a_command_buffer_are_matched_to_the_schedule(load_xplane):
    profile = layers()
    profile.host("cuGraphLaunch (CudaGraph:2)", 5, 4, correlation_id=99)
    for at, kernel in enumerate(("fusion_1", "nvjet", "splitK", "fusion_108", "nvjet", "fusion_108"), 1):
        stats = {"correlation_id": 99, "cuda_graph_id": 2, "kernel_details": DETAILS, "hlo_op": "command_buffer"}
        profile.gpu(kernel, 10 * at, 5, **stats, **IN_STEP)
    profile.launch("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 100, hlo_op="all-reduce-start", **IN_STEP)
    capture = load_xplane(profile)
    assert [line for _, line in places(capture)] == [5, 5, 5, 6, 7, 8, 9]
    assert labels(capture)[:4] == ["memory_movement", "matmul", "matmul", "activation"]
    assert cost(operators(capture)[1]) == (2 * 8 * 16 * 16, 2 * (128 + 256 + 128))
    collective = capture.collectives[rows(capture)[-1]["collective"]]
    assert (collective.operation, collective.bytes, collective.group_size) == ("all_reduce", 256, 4)


def test_a_shared_program_keeps_its_line_only_in_the_function_that_traced_it(load_xplane):
    profile = Profile({"jit_add(1)": eager_add()})
    for at, function in ((100, "$model.py:2 attend"), (200, "$model.py:20 head")):
        profile.host(function, at, 50)
        profile.host("$array_methods.py:599 deferring_binary_op", at + 5, 40)
        profile.launch("wrapped_add", at + 10, hlo_op="add", hlo_module="jit_add", program_id=1)
    capture = load_xplane(profile)
    assert places(capture) == [("model.py", 4), ("model.py", 20)]
    assert not is_jitted(operators(capture))


def eager_add():
    metadata = message((2, "jit(add)/add"), (15, 1))
    add = message((1, "add"), (2, "add"), (3, shape(8)), (7, metadata), (35, 1))
    location = message((1, 1), (2, 1), (3, 4))
    frames = message((1, "/a/model.py"), (2, "attend"), (3, location), (4, message((1, 1))))
    return message((1, message((1, "jit_add"), (3, message((2, add), (5, 1), (6, 1))), (17, frames))))


def training(steps=6):
    """Each step loads for 3 ms, runs for 1 ms, and reads its loss back."""
    profile = Profile({"jit_step(7)": STEP})
    for step in range(steps):
        at = 100 + 4200 * step
        profile.host("train", at, 4190, step_num=step, _r=1)
        profile.host("$data.py:31 next_batch", at + 1, 3000)
        profile.host("$Image.py:900 load", at + 2, 2900)
        profile.host("$builtins len", at + 3, 0.2)
        profile.host("PjitFunction(step)", at + 3010, 100)
        profile.host("PjitFunction(step)", at + 3011, 98)
        profile.host("PJRT_LoadedExecutable_Execute", at + 3012, 90)
        profile.host("dot", at + 3015, 30)
        profile.launch("gemm", at + 3020, 1000, hlo_op="dot", **IN_STEP)
        profile.host("$train.py:12 log", at + 3120, 1000)
        profile.host("$array.py:298 __float__", at + 3121, 990)
        profile.host("np.asarray(jax.Array)", at + 3122, 980)
        profile.host("CommonPjRtBuffer::Await", at + 3123, 970)
    return profile


def test_the_hosts_time_goes_to_its_python_functions(load):
    capture = load(training())
    assert names(capture, "ranges")[:2] == ["ProfilerStep#0", "PjitFunction(step)"]
    assert capture.count("ranges") == 12
    assert names(capture, "calls") == ["np.asarray(jax.Array)"] * 6
    assert places(capture, "calls") == [("train.py", 12)] * 6
    longest = max(rows(capture, "host_samples"), key=lambda row: row["duration"])
    frames = capture.stacks[longest["stack"]].frames
    assert [(frame.file, frame.kind) for frame in frames] == [
        ("data.py", FrameKind.USER),
        ("Image.py", FrameKind.LIBRARY),
    ]

    report = kernelsight.summarize(capture).to_json()
    assert (report["steps"]["count"], report["steps"]["typical_ns"]) == (6, 4_200_000)
    gap = next(finding for finding in report["findings"] if finding["id"] == "idle-gap")
    assert (gap["file"], gap["line"]) == ("data.py", 31)


def test_compiling_is_one_range(load):
    profile = Profile()
    profile.host("$train.py:3 warm_up", 5, 1100)
    profile.host("$compiler.py:292 backend_compile_and_load", 9, 1010)
    profile.host("backend_compile_and_load", 10, 1000)
    profile.host("PjRtStreamExecutorClient::Compile", 11, 900)
    profile.host("algsimp", 20, 50)
    profile.host("CanonicalizerPass", 30, 50, (5, "tf_xla_codegen/5"))
    profile.host("decode images", 40, 50, (6, "python3"))
    profile.launch("gemm", 1200)
    capture = load(profile)
    assert names(capture, "ranges") == ["XlaCompile", "decode images"]
    assert ("train.py", "jax/_src/compiler.py") in {
        tuple(each.file for each in stack.frames) for stack in capture.stacks
    }


def test_rocms_calls_are_put_on_the_thread_that_made_them(load):
    profile = Profile(device={"device_vendor": "AMD", "core_count": 304})
    for tid, at, function in ((583, 100, "$a.py:1 first"), (586, 120, "$b.py:2 second")):
        line = (tid << 40 | tid + 1000, "python")
        profile.host(function, at - 5, 40, line)
        profile.host("fusion.1", at, 25, line)
        profile.host("hipModuleLaunchKernel", at + 15, 8, (tid, f"Host Threads/{tid}"), correlation_id=tid)
        profile.gpu("fusion_1.kd", at + 50, 5, correlation_id=tid, kernel_details=DETAILS, hlo_op="fusion.1")
    capture = load(profile)
    assert places(capture) == [("a.py", 1), ("b.py", 2)]
    assert sorted(row["tid"] for row in rows(capture, "threads")) == [583, 586]


def test_tensorflows_operators_steps_and_memory(load):
    profile = Profile()
    for at in (100, 300):
        profile.host("train_function", at, 150)
        profile.host("ExecutorState::Process", at + 1, 100)
        profile.host("model/dense/MatMul:MatMul", at + 5, 20)
        profile.launch("k1", at + 10, tf_op="model/dense/MatMul:MatMul", tensor_shapes="(float[4,8];half[8,2])")
        profile.launch("k2", at + 40, **{"level 0": "gradient_tape/model/bn/FusedBatchNormGradV3:FusedBatchNormGradV3"})
        profile.launch("k3", at + 70, annotation="Adam/Adam/update/ResourceApplyAdam:ResourceApplyAdam#id=3#")
    block = {"allocator_name": "GPU_0_bfc", "addr": 1 << 40, "allocation_bytes": 256}
    profile.host("MemoryAllocation", 106, 0, bytes_allocated=1256, **block)
    profile.host("MemoryDeallocation", 200, 0, bytes_allocated=1000, **block)
    capture = load(profile)
    product, norm, _ = operators(capture)[:3]
    assert capture.manifest.title == "TensorFlow profile"
    assert labels(capture) == ["matmul", "normalization", "optimizer"] * 2
    assert (product.name, product.module, product.dtypes) == ("tf::MatMul", "model.dense", ("float32", "float16"))
    assert norm.is_backward
    report = kernelsight.summarize(capture).to_json()
    assert (report["steps"]["count"], report["steps"]["launches"], report["memory"]["peak_bytes"]) == (2, 3, 1256)


def test_a_loop_with_no_annotations_has_the_steps_that_the_profiler_grouped(load):
    profile = Profile()
    for step, kernels in enumerate((["a", "b"], ["c", "d", "e"])):
        for at, kernel in enumerate(kernels):
            profile.launch(kernel, 100 + 200 * step + 20 * at)
        profile.gpu(str(step), 110 + 200 * step, 20 * len(kernels) - 15, (3735928559, "Steps"), group_id=step)
    profile.gpu("2", 900, 5, (3735928559, "Steps"), group_id=2)
    profile.launch("evaluate", 700)
    steps = load(profile).sql("SELECT step FROM launches ORDER BY start_ns")["step"].to_pylist()
    assert steps == [0, 0, 1, 1, 1, None]


def test_a_log_folder_gives_its_latest_run_and_each_host_once(tmp_path):
    runs = tmp_path / "train" / "plugins" / "profile"
    training(1).xplane(runs / "2026_01_01_00_00_00" / "a.xplane.pb")
    for host in "ab":
        training(2).xplane(runs / "2026_01_02_00_00_00" / f"{host}.xplane.pb")
        training(2).trace(runs / "2026_01_02_00_00_00" / f"{host}.trace.json.gz")
    capture = kernelsight.load(tmp_path)
    assert (capture.count("launches"), len(capture.manifest.processes)) == (4, 2)


def test_a_profile_with_no_gpu_says_why(load):
    profile = Profile()
    profile.host("PjitFunction(step)", 10, 100)
    with pytest.raises(InputError, match="ran on the CPU"):
        load(profile)
    profile.gpu("fusion.1", 20, 5, (3, "XLA Ops"), "/device:TPU:0")
    with pytest.raises(InputError, match="profile of a TPU"):
        load(profile)


def test_the_profilers_messages_are_passed_on_without_names(load_xplane, tmp_path):
    profile = jitted()
    profile.warnings = ["gpu-node-17: Too many events, 2000 dropped"]
    manifest = load_xplane(profile).manifest
    assert manifest.warnings == ["The profiler reported: ... Too many events, 2000 dropped"]
    assert not manifest.complete
    (tmp_path / "empty.xplane.pb").write_bytes(message((2, "Failed to load CUPTI")))
    with pytest.raises(InputError, match="The profiler reported: Failed to load CUPTI"):
        kernelsight.load(tmp_path / "empty.xplane.pb")


def test_a_trace_that_the_profiler_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "EVENT_LIMITS", (1, 6))
    assert not kernelsight.load(jitted().trace(tmp_path / "a.trace.json.gz")).manifest.complete
    profile = Profile()
    profile.host("$compiler.py:1 compile", 10, 100)
    with pytest.raises(InputError, match=r"ends before its first kernel.*xplane"):
        kernelsight.load(profile.trace(tmp_path / "b.trace.json.gz"))


def test_a_packed_or_renamed_xplane_is_read_and_a_cut_one_is_refused(tmp_path):
    whole = jitted().xplane(tmp_path / "host.xplane.pb").read_bytes()
    for name, data in (("renamed", whole), ("host.xplane.pb.gz", gzip.compress(whole))):
        (tmp_path / name).write_bytes(data)
        assert kernelsight.load(tmp_path / name).count("launches") == 3
    (tmp_path / "cut.xplane.pb").write_bytes(whole[:-100])
    with pytest.raises(InputError, match="cut off or damaged"):
        kernelsight.load(tmp_path / "cut.xplane.pb")


def test_a_damaged_program_loses_no_launch(load_xplane):
    profile, chance, warned = jitted(), random.Random(0), 0
    for _ in range(25):
        damaged = bytearray(STEP)
        for at in chance.sample(range(len(STEP)), 3):
            damaged[at] = chance.randrange(256)
        profile.programs = {"jit_step(7)": bytes(damaged)}
        capture = load_xplane(profile)
        assert sum(row["duration"] for row in rows(capture)) == 15_000
        warned += any("program in the profile is damaged" in warning for warning in capture.manifest.warnings)
    assert 0 < warned < 25


def findings_of(capture):
    return {each["id"]: each for each in reversed(kernelsight.summarize(capture).to_json()["findings"])}


def test_advice_fits_a_jitted_step_that_reads_its_loss(load_xplane):
    profile = Profile({"jit_step(7)": STEP})
    for at in range(10, 12_000, 1200):
        profile.launch("gemm", at, 1000, hlo_op="dot", **IN_STEP)
        profile.host("$train.py:12 log", at + 20, 1050)
        profile.host("np.asarray(jax.Array)", at + 22, 1040)
    findings = findings_of(load_xplane(profile))
    assert (findings["host-sync"]["file"], findings["host-sync"]["line"]) == ("train.py", 12)

    profile = Profile({"jit_step(7)": STEP})
    for at in range(300):
        name = ("ynn_fusion", "subtract_exponential_fusion", "dot")[at % 3]
        profile.launch(name, 40 * at + 10, 2, hlo_op=name, **IN_STEP)
    findings = findings_of(load_xplane(profile))
    assert "compiled already" in str(findings["launch-bound"])


def test_operations_outside_jit_are_told_to_compile(load_xplane):
    profile = Profile({"jit_add(1)": eager_add()})
    for at in range(10, 12_000, 40):
        profile.launch("loop_add_fusion", at, 10, hlo_op="add", hlo_module="jit_add", program_id=1)
    findings = findings_of(load_xplane(profile))
    assert all("jax.jit(step)" in str(findings[name]) for name in ("launch-bound", "fusable-run"))


def test_advice_for_tensorflow_on_a_gpu_that_the_profile_does_not_name(load):
    profile = Profile(device={})
    for at in range(10, 30_000, 5000):
        profile.host("train_function", at, 4990)
        profile.host("Iterator::Prefetch", at + 1, 2000)
        profile.launch("volta_sgemm_128x64_nt", at + 2010, 2900, tf_op="model/dense/MatMul:MatMul")
    findings = findings_of(load(profile))
    assert "mixed_float16" in str(findings["no-tensor-cores"])
    assert "tf.data.AUTOTUNE" in str(findings["idle-gap"])
