"""A folder of ranks keeps what the deep passes measured."""

import kernelsight
from kernelsight.capture.deep import Deep
from made_up import Script


def write(folder, rank, measured, missed=(), cubin=b"same"):
    """Kernels are launched in the order given, so each file numbers them in its own way. Every figure is the rank."""
    script, deep = Script(rank=rank), Deep(cubins={"7": cubin})
    for number, name in enumerate([*measured, *missed]):
        script.launch(name, 10)
        missing = ["Not seen."] if name in missed else []
        deep.code.append({"kernel": number, "cubin": "7", "listing": f"{name} of {rank}", "missing": missing})
        if not missing:
            deep.metrics.append({"kernel": number, "metric": "gpu__time_duration.sum", "unit": "ns", "value": rank})
            deep.instructions.append({"kernel": number, "offset": 16, "count": "executed", "value": rank})
    deep.sources = [{"file": "a.cu", "line": line, "text": f"of {rank}"} for line in (1, 10 + rank)]
    script.capture().save(folder / f"run.rank{rank}.ksight", deep=deep)


def by_name(capture, table, column):
    return sorted((capture.kernels[row["kernel"]].name, row[column]) for row in capture.table(table).to_pylist())


def test_the_first_file_to_measure_a_kernel_wins(tmp_path):
    write(tmp_path, 0, ["a"], missed=["b", "d"])
    write(tmp_path, 1, ["c", "b", "a"], missed=["d"])
    write(tmp_path, 2, ["b"], missed=["a"])
    merged = kernelsight.load(tmp_path)
    winners = [("a", 0), ("b", 1), ("c", 1)]
    assert by_name(merged, "metrics", "value") == by_name(merged, "instructions", "value") == winners
    assert by_name(merged, "code", "listing") == [(name, f"{name} of {rank}") for name, rank in [*winners, ("d", 0)]]
    assert by_name(merged, "code", "missing") == [("a", []), ("b", []), ("c", []), ("d", ["Not seen."])]
    lines = [(row["line"], row["text"]) for row in merged.table("sources").to_pylist()]
    assert lines == [(1, "of 0"), (10, "of 0"), (11, "of 1")]


def test_cubins_of_one_name_are_shared_only_if_they_are_equal(tmp_path):
    (job := tmp_path / "job").mkdir()
    for rank, (name, cubin) in enumerate([("a", b"one"), ("b", b"two"), ("c", b"one")]):
        write(job, rank, [name], cubin=cubin)
    kernelsight.load(job).save(tmp_path / "all.ksight")
    saved = kernelsight.load(tmp_path / "all.ksight")
    names = [cubin for _, cubin in by_name(saved, "code", "cubin")]
    assert ([saved.cubin(name) for name in names], len(set(names))) == ([b"one", b"two", b"one"], 2)


def test_a_rank_without_deep_tables_takes_nothing_away(tmp_path):
    plain = Script(rank=0)
    plain.launch("a", 10)
    plain.capture().save(tmp_path / "run.rank0.ksight")
    write(tmp_path, 1, ["b", "a"])
    assert by_name(kernelsight.load(tmp_path), "instructions", "value") == [("a", 1), ("b", 1)]
