"""The tables are made up, in the layouts that nvprof 12.9 prints."""

import struct

import pytest

import kernelsight
from importers.traces import written
from kernelsight.capture.schema import TransferKind
from kernelsight.core.chips import Device
from kernelsight.importers.nvprof.tables import ROUNDED

EPOCH = 16 * 10**17
PREFIX = "CUPTI_ACTIVITY_KIND_"

SUMMARY_TEXT = """\
epoch 1, loss 0.25
==41== NVPROF is profiling process 41, command: ./train
==41== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   99.00%  1.50000s         3  500.00ms  499.00ms  501.00ms  void gemm<int=4, float>(float const *)
                    0.90%  2.5000ms         2  1.2500ms     896ns  2.4991ms  [CUDA memcpy DtoH]
                    0.10%  12.500us         4  3.1250us  3.0000us  3.2000us  _Z4reluPf
      API calls:   90.00%  619.89ms       401  1.5459ms  1.2362ms  1.8547ms  cudaDeviceSynchronize
                   10.00%  61.000ms         7  8.7143ms  1.2362ms  9.8547ms  cudaLaunchKernel

==41== NVTX result:
==41==       Range "step"
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
          Range:  100.00%  1.60000s         1  1.60000s  1.60000s  1.60000s  step
 GPU activities:  100.00%  1.50000s         3  500.00ms  499.00ms  501.00ms  void gemm<int=4, float>(float const *)

======== CPU profiling result (bottom up):
Time(%)      Time  Name
 80.56%  8.59905s  main
"""
SUMMARY_IN_MS = """\
======== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
                        %        ms                  ms        ms        ms
 GPU activities:    99.90  1.50e+03         3  500.0000  499.0000  501.0000  void gemm<int=4, float>(float const *)
                     0.10  0.012500         4  3.12e-03  3.00e-03  3.20e-03  relu(float*)
"""
SUMMARY_OF_CUDA_8 = """\
==41== Profiling result:
Time(%)      Time     Calls       Avg       Min       Max  Name
 99.90%  1.50000s         3  500.00ms  499.00ms  501.00ms  void gemm<int=4, float>(float const *)
  0.10%  12.500us         4  3.1250us  3.0000us  3.2000us  relu(float*)

==41== API calls:
Time(%)      Time     Calls       Avg       Min       Max  Name
100.00%  619.89ms       401  1.5459ms  1.2362ms  1.8547ms  cudaDeviceSynchronize
"""
SUMMARY_CSV = """\
======== Profiling result:
"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"
,%,ms,,ms,us,ms,
"GPU activities",99.900000,1500.000000,3,500.000000,499000.000000,501.000000,"void gemm<int=4, float>(float const *)"
"GPU activities",0.100000,0.012500,4,0.003125,3.000000,0.003200,"relu(float*)"
"API calls",100.000000,619.890000,401,1.545900,1236.200000,1.854700,"cudaDeviceSynchronize"

======== NVTX result:
"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"
,%,ms,,ms,us,ms,
"GPU activities",100.000000,0.012500,4,0.003125,3.000000,0.003200,"relu(float*)"
"""
TRACE_TEXT = """\
==41== Profiling result:
   Start  Duration   Grid Size  Block Size  Regs*  SSMem*  DSMem*  Size  SrcMemType  Device  Stream  Name
1.00000s  5.0000us  -  -  -  -  -  -  -  -  -  cudaLaunchKernel (gemm(float*) [128])
1.00001s  14.000us  (4 2 1)  (256 1 1)  14  1.0000KB  512B  -  -  TITAN Xp (1)  7  gemm(float*) [128]
1.00002s     928ns  -  -  -  -  -  2.0000MB  Pageable  TITAN Xp (1)  7  [CUDA memcpy HtoD]
1.00003s         -  -  -  -  -  -  -  -  -  -  [Range start] step
1.00004s  30.000us  -  -  -  -  -  -  -  -  -  cudaDeviceSynchronize

Regs: Number of registers used per CUDA thread.
"""
TRACE_CSV = """\
==41== Profiling result:
"Start","Duration","Grid X","Grid Y","Grid Z","Block X","Block Y","Block Z","Registers Per Thread","Static SMem",\
"Dynamic SMem","Size","SrcMemType","Device","Stream","Name","Correlation_ID"
s,us,,,,,,,,KB,B,MB,,,,,
1.000000,5.000000,,,,,,,,,,,,,,"cudaLaunchKernel",128
1.000010,14.000000,4,2,1,256,1,1,14,1.000000,512,,,"TITAN Xp (1)","7","gemm(float*)",128
1.000024,0.928000,,,,,,,,,,2.000000,"Pageable","TITAN Xp (1)","7","[CUDA memcpy HtoD]",129
1.000040,30.000000,,,,,,,,,,,,,,"cudaDeviceSynchronize",130
"""


def load(folder, text):
    (folder / "log").write_text(text)
    return kernelsight.load(folder / "log")


@pytest.mark.parametrize(
    "text", [SUMMARY_TEXT, SUMMARY_IN_MS, SUMMARY_OF_CUDA_8, SUMMARY_CSV], ids=["text", "in ms", "CUDA 8", "csv"]
)
def test_a_summary_gives_each_kernels_totals_once(tmp_path, text):
    capture = load(tmp_path, text)
    rows = [
        (capture.kernels[row["kernel"]].name, row["launches"], row["time"])
        for row in capture.table("totals").to_pylist()
    ]
    assert rows == [("void gemm<int=4, float>(float const *)", 3, 1_500_000_000), ("relu(float*)", 4, 12_500)]
    assert capture.manifest.warnings == ([] if text is SUMMARY_CSV else [ROUNDED])


def test_a_section_is_known_in_any_column(tmp_path):
    moved = SUMMARY_CSV.replace("======== NVTX", ",,,,,,,======== NVTX")
    assert load(tmp_path, moved).table("totals")["launches"].to_pylist() == [3, 4]


@pytest.mark.parametrize("text", [TRACE_TEXT, TRACE_CSV], ids=["text", "csv"])
def test_a_trace_gives_a_timeline_whose_streams_stay_in_order(tmp_path, text):
    capture = load(tmp_path, text + SUMMARY_TEXT)
    [launch], [copy], [call] = (capture.table(table).to_pylist() for table in ("launches", "transfers", "calls"))
    assert (launch["start"], launch["duration"], launch["call_start"]) == (1_000_010_000, 14_000, 10**9)
    assert (copy["start"], copy["duration"], copy["bytes"], copy["pageable"]) == (1_000_024_000, 928, 2 << 20, True)
    assert (capture.names[call["name"]], call["duration"]) == ("cudaDeviceSynchronize", 30_000)
    [gemm] = capture.kernels
    assert (gemm.name, gemm.grid, gemm.block, gemm.shared_bytes) == ("gemm(float*)", (4, 2, 1), (256, 1, 1), 1536)
    assert (capture.manifest.devices, capture.manifest.gpu_numbers) == ([Device("TITAN Xp")], [1])


def test_the_summaries_of_several_processes_add_up(tmp_path):
    summary = kernelsight.summarize(load(tmp_path, SUMMARY_TEXT + SUMMARY_OF_CUDA_8.replace("==41==", "==42==")))
    assert (summary.launches, summary.kernel_time_ns) == (14, 3_000_025_000)


def test_what_is_missing_makes_the_capture_incomplete(tmp_path):
    lossy = load(tmp_path, "==41== Warning: 12 records have invalid timestamps due to insufficient space\n" + TRACE_CSV)
    assert (lossy.manifest.dropped, lossy.manifest.complete) == (12, False)
    cut = kernelsight.summarize(load(tmp_path, SUMMARY_TEXT.partition("3.2000us")[0]))
    assert (cut.launches, cut.manifest.complete) == (3, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("==41== Profiling result:\nNo kernels were profiled.\n", "says that nvprof profiled no kernels"),
        ("==41== Metric result:\nInvocations  Metric Name\n", "metrics or events, but no times"),
        (SUMMARY_IN_MS.replace("GPU activities", "     API calls"), "lists no kernels"),
        (SUMMARY_TEXT.replace("12.500us", "12.500xs"), "line 7: Time '12.500xs' is not as nvprof writes it"),
        (SUMMARY_CSV.replace(",%,ms,,ms,us,ms,\n", ""), "line 3: this is not the row of units"),
    ],
    ids=["no kernels", "metrics", "calls", "unit", "no units"],
)
def test_output_without_times_is_refused(tmp_path, text, message):
    with pytest.raises(kernelsight.InputError, match=message):
        load(tmp_path, text)


def test_the_file_that_nvprof_exports(tmp_path):
    def timed(start, end, **more):
        return {"start": EPOCH + start, "end": EPOCH + end, **more}

    def mark(time, flags, name):
        thread = struct.pack("<III", 7, 8, 0)
        return {"timestamp": EPOCH + time, "flags": flags, "id": 1, "name": name, "objectId": thread, "domain": 0}

    on_gpu, on_host = {"deviceId": 2, "streamId": 7}, {"processId": 7, "threadId": 8, "returnValue": 0}
    tables = {
        "DEVICE": [
            {"id": 2, "name": 3, "numMultiprocessors": 80, "computeCapabilityMajor": 7, "computeCapabilityMinor": 0}
        ],
        "CONCURRENT_KERNEL": [timed(9000, 509_000, correlationId=1, name=1, **on_gpu)],
        "MEMCPY": [timed(600_000, 601_000, correlationId=2, copyKind=2, srcKind=3, dstKind=1, bytes=64, **on_gpu)],
        "UNIFIED_MEMORY_COUNTER": [
            timed(700_000, 701_000, counterKind=kind, value=4096, srcId=0, dstId=2) for kind in (1, 4)
        ],
        "RUNTIME": [
            timed(1000, 5000, cbid=211, correlationId=1, **on_host),
            timed(6000, 602_000, cbid=31, correlationId=2, **on_host),
            timed(610_000, 620_000, cbid=198, correlationId=3, **on_host),
            timed(630_000, 640_000, cbid=9999, correlationId=4, **on_host),
        ],
        "DRIVER": [timed(650_000, 660_000, cbid=17, correlationId=5, **on_host)],
        "MARKER": [mark(0, 2, 2), mark(5500, 4, 0)],
        "MEMORY": [timed(100, 800_000, memoryKind=3, address=4096, bytes=1 << 20, deviceId=2)],
    }
    strings = [{"_id_": number, "value": text} for number, text in enumerate(("_Z5scalePf", "step", "TITAN V"), 1)]
    capture = kernelsight.load(
        written(tmp_path / "a", StringTable=strings, **{PREFIX + k: v for k, v in tables.items()})
    )
    [launch] = capture.table("launches").to_pylist()
    assert (launch["start"], launch["duration"], launch["call_start"]) == (9000, 500_000, 1000)
    assert (capture.kernels[0].name, capture.scope(launch["scope"])) == ("scale(float*)", ("step",))
    copies = [
        (row["kind"], row["bytes"], row["pageable"], row["managed"]) for row in capture.table("transfers").to_pylist()
    ]
    assert copies == [(TransferKind.DEVICE_TO_HOST, 64, True, False), (TransferKind.HOST_TO_DEVICE, 4096, False, True)]
    calls = [capture.names[name] for name in capture.table("calls")["name"].to_pylist()]
    assert calls == ["cudaMemcpy", "cudaStreamCreateWithFlags", "runtime call 9999", "cuCtxSynchronize"]
    manifest = capture.manifest
    assert (manifest.devices, manifest.gpu_numbers, manifest.epoch_ns) == ([Device("TITAN V", 80, (7, 0))], [2], EPOCH)
    assert kernelsight.summarize(capture).to_json()["memory"]["peak_bytes"] == 1 << 20


def test_text_that_was_copied_from_a_terminal(tmp_path):
    text = SUMMARY_TEXT.replace("GPU activities:", "\x1b[1mGPU\N{NO-BREAK SPACE}activities:\x1b[0m")
    summary = kernelsight.summarize(load(tmp_path, text.replace("\n\n", "\n2  epochs done\n\n", 1)))
    assert (summary.launches, summary.kernel_time_ns, summary.manifest.complete) == (7, 1_500_012_500, True)


def test_kernels_that_were_replayed_for_metrics_give_only_totals(tmp_path):
    kernels = [{"start": EPOCH + n * 10**9, "end": EPOCH + n * (10**9 + 100), "name": 1} for n in (1, 2, 3)]
    tables = {PREFIX + "KERNEL": kernels, PREFIX + "METRIC": [{"id": 1}]}
    capture = kernelsight.load(written(tmp_path / "a", StringTable=[{"_id_": 1, "value": "scale"}], **tables))
    assert capture.table("totals").to_pylist() == [{"kernel": 0, "launches": 3, "time": 600, "deviation": 100.0}]
    assert capture.count("launches") == 0


def test_gpus_whose_numbers_the_text_cuts_off_are_told_apart_by_context(tmp_path):
    header = "   Start  Duration  Grid Size  Block Size  Device  Context  Stream  Name\n"
    rows = (f"1.0000ms  5.0000us  (1 1 1)  (32 1 1)  Tesla P100-PCIE  {context}  7  scale\n" for context in (1, 2))
    assert load(tmp_path, header + "".join(rows)).table("launches")["device"].to_pylist() == [0, 1]
