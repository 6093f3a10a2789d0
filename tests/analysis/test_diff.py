import json

import pytest

import kernelsight
from made_up import GEMM, US, Script, training
from rig import cli


def diff(before, after):
    return kernelsight.diff(before.capture(), after.capture())


def test_a_slower_kernel_is_found_step_for_step():
    result = diff(training(20), training(35, gemm_us=480, seed=1))
    assert result.per_step
    assert (result.kernels[0].name, result.phases[0].name) == (GEMM, "matmul")
    assert result.kernels[0].delta_ns == pytest.approx(240 * US, rel=0.05)
    assert {change.verdict for change in result.kernels[1:]} == {"same"}
    assert [change.name for change in result.regressions(0.05)] == ["kernel time", "step time"]
    assert result.regressions(0.2) == []


def test_noise_is_not_a_change():
    results = [diff(training(8, jitter=0.3, seed=n), training(8, jitter=0.3, seed=n + 50)) for n in range(40)]
    assert sum(result.kernel_time.relative > 0.05 for result in results) >= 3
    assert sum(bool(result.regressions(0.05)) for result in results) <= 1


def test_a_slower_host_fails_only_between_runs_of_one_tool():
    def paced(source, host_us):
        script = Script(source)
        for name in ["embed", GEMM, "argmax"] * 20:
            script.launch(name, 10, host_us=host_us)
        return script

    assert [change.name for change in diff(paced("nsys", 20), paced("nsys", 30)).regressions(0.05)] == ["step time"]
    assert diff(paced("nsys", 20), paced("torch", 30)).regressions(0.05) == []


def test_kernels_match_across_tools_that_spell_them_differently():
    before, after = Script("nsys"), Script("torch")
    before.launch("void at::native::<unnamed>::pool<(int)4, (bool)1, float>(T3 *)", 100)
    after.launch("void at::native::(anonymous namespace)::pool<4, true, float>(float*)", 100)
    after.launch("extra", 5)
    assert [(change.verdict, change.before.launches) for change in diff(before, after).kernels] == [
        ("new", 0),
        ("same", 1),
    ]


def test_the_command(tmp_path):
    for name, script in (("a", training()), ("b", training(gemm_us=480)), ("empty", Script())):
        script.capture().save(tmp_path / name)
    assert cli("diff", "a", "b", cwd=tmp_path).returncode == 0
    assert cli("diff", "b", "a", "--fail-over", "5%", cwd=tmp_path).returncode == 0
    failed = cli("diff", "a", "b", "--fail-over", "5%", "--json", cwd=tmp_path)
    assert (failed.returncode, json.loads(failed.stdout)["failed"]) == (1, True)
    for arguments in (
        ["a", "empty"],
        ["a", "missing"],
        ["a", "b", "--fail-over", "0.05"],
        ["a", "b", "--fail-over", "x"],
    ):
        assert cli("diff", *arguments, cwd=tmp_path).returncode == 2
