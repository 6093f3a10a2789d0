import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from kernelsight.core.errors import InputError
from kernelsight.core.taxonomy import L1, L2
from kernelsight.corpus.job import JobContext
from kernelsight.corpus.motifs import architectures, blocks, chains, kernelbench, networks, operators
from kernelsight.corpus.motifs.pytorch import block_model, image_layers, libraries, parts, token_layers
from kernelsight.corpus.motifs.pytorch.block_model import block_step
from kernelsight.corpus.motifs.pytorch.layers import settings_of
from kernelsight.corpus.motifs.pytorch.models import network_step
from kernelsight.corpus.motifs.pytorch.problems import ScaledDownProblem
from kernelsight.corpus.motifs.pytorch.recipes import RECIPES
from kernelsight.corpus.motifs.pytorch.roofline import estimate
from kernelsight.corpus.motifs.pytorch.running import recordable, repeats, seed
from kernelsight.corpus.motifs.pytorch.sequence import Chain, recipes_of
from kernelsight.corpus.motifs.pytorch.tensor_pool import SETTINGS, TensorPool
from kernelsight.phases.rules.modules import MODULES

CPU = JobContext("cpu", Path("unused"))
SINGLES, CHAINS, BLOCKS, NETWORKS = (list(family.jobs(CPU)) for family in (operators, chains, blocks, networks))

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.layer = torch.nn.Linear(features, 48)

    def forward(self, x):
        return {result}

rows, features = {rows}, 96

def get_inputs():
    return [torch.rand(rows, features)]

def get_init_inputs():
    return [features]
"""


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def small_chain(job):
    seed("cpu")
    pool = TensorPool(SETTINGS[job.parameters["setting"]].reduced(), "cpu")
    return Chain(recipes_of(job), pool, job.parameters["backward"])


def write_problem(folder, name="level1/1_Layer.py", rows=32, result="self.layer(x).relu()", text=None):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text or PROBLEM.format(rows=rows, result=result))
    return path


def test_importing_a_family_loads_no_torch():
    code = "import sys; from kernelsight.corpus.motifs import blocks, chains, kernelbench, networks, operators; "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], check=True, timeout=60)


def test_the_sweep_is_large_fixed_and_safely_named():
    names = [job.name for job in SINGLES + CHAINS + BLOCKS + NETWORKS]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_-]{1,100}", name) for name in names)
    assert len(SINGLES + CHAINS) >= 2000
    assert list(chains.jobs(CPU)) == CHAINS
    assert all(len({recipe.l1 for recipe in recipes_of(job)}) > 1 for job in CHAINS)
    assert list(blocks.jobs(CPU)) == BLOCKS
    assert len(CHAINS) > len(SINGLES)
    lengths = [len(recipes_of(job)) for job in CHAINS]
    assert (min(lengths), max(lengths)) == (2, 30)


def test_every_class_has_an_operator_and_many_problems():
    assert set(L2) <= {recipes_of(job)[0].label for job in SINGLES} <= {*L1, *L2}
    problems = defaultdict(set)
    for job in CHAINS:
        for recipe in recipes_of(job):
            problems[recipe.label].add(job.problem)
    assert min(len(problems[label]) for label in L2) >= 8


def test_half_of_the_chains_follow_the_order_of_layers():
    def followers(jobs):
        pairs = (pair for job in jobs for pair in pairwise(recipes_of(job)))
        return Counter(after.l1 for before, after in pairs if before.l1 == "attention")

    layered, shuffled = ([job for job in CHAINS if int(job.name.split("-")[1]) % 2 == odd] for odd in (1, 0))
    assert followers(layered).keys() == {"matmul", "memory_movement"}
    assert followers(shuffled).keys() == set(L1)
    assert 0.4 < len(layered) / len(CHAINS) < 0.6


def test_chains_add_no_shapes_to_those_of_single_operators():
    def pairs(jobs):
        return {(recipe.name, job.parameters["setting"]) for job in jobs for recipe in recipes_of(job)}

    assert pairs(CHAINS) <= pairs(SINGLES)


def test_every_eager_operator_runs():
    for job in SINGLES:
        if not job.parameters["compiled"]:
            results = small_chain(job)()
            assert len(results) > job.parameters["backward"], job.name
            assert all(result.isfinite().all() for result in results), job.name


def test_a_compiled_job_compiles_once():
    job = next(job for job in SINGLES if job.parameters["compiled"] and job.parameters["backward"])
    run = operators.prepare(job, CPU)
    with torch.compiler.set_stance("fail_on_recompile"), torch.profiler.profile() as profile:
        run()
    assert "CompiledFunctionBackward" in {event.name for event in profile.events()}


def test_at_full_size_jobs_fit_a_trace_and_no_class_dominates():
    costs = {}
    for recipe in RECIPES.values():
        for name in settings_of(recipe):
            with FakeTensorMode():
                chain = Chain([recipe], TensorPool(SETTINGS[name], "cpu"), backward=False)
                costs[recipe.name, name] = estimate(chain, SETTINGS[name].tf32)
    assert all(1e-3 < cost.elapsed * repeats(cost) < 10e-3 for cost in costs.values())
    shares = Counter()
    for job in SINGLES + CHAINS:
        steps = [(recipe.l1, costs[recipe.name, job.parameters["setting"]]) for recipe in recipes_of(job)]
        for l1, cost in steps:
            shares[l1] += cost.busy / sum(cost.elapsed for _, cost in steps)
    assert max(shares.values()) < 0.3 * shares.total()


def test_chains_are_finite_and_repeatable():
    for job in CHAINS[:60]:
        first, second = small_chain(job)(), small_chain(job)()
        assert all(a.isfinite().all() and a.equal(b) for a, b in zip(first, second, strict=True)), job.name


def test_an_operator_reads_the_result_before_it():
    pool = TensorPool(next(iter(SETTINGS.values())).reduced(), "cpu")
    *_, last = Chain([RECIPES[name] for name in ("relu", "argmax", "scalar_mul")], pool, backward=False)()
    assert last.flatten().equal(pool.source().relu() * 0.9)


def test_all_work_is_inside_the_range_of_its_operator():
    everything = replace(CHAINS[0], problem=">".join(RECIPES), parameters={**CHAINS[0].parameters, "backward": True})
    run = chains.prepare(everything, CPU)
    with torch.profiler.profile() as profile:
        run()
    outermost = [event for event in profile.events() if event.cpu_parent is None]
    ranges = [event for event in outermost if event.name.startswith("phase:")]
    forward = list(RECIPES.values())
    expected = forward + [recipe for recipe in reversed(forward) if recipe.backward]
    assert [event.name for event in ranges] == [f"phase:{recipe.label}" for recipe in expected]
    assert all(event.cpu_children for event in ranges)
    views = {"view", "detach", "as_strided", "movedim", "transpose", "slice"}
    assert {event.name.removeprefix("aten::") for event in outermost if event not in ranges} <= views


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="not finite"):
        recordable(SINGLES[0], "cpu", lambda: [torch.ones(2), torch.tensor([1.0, torch.inf])])


def test_the_roofline_counts_arithmetic_and_traffic_but_not_views():
    a = torch.empty(8192, 8192, dtype=torch.float16, device="meta")
    assert estimate(lambda: a @ a.T, tf32=False).busy == pytest.approx(2 * 8192**3 / 500e12)
    assert estimate(lambda: a.T + a, tf32=False).busy == pytest.approx(3 * 2 * 8192**2 / 2.5e12)


def test_blocks_use_every_layer_in_training_and_inference():
    for kind, table in (("tokens", token_layers.LAYERS), ("images", image_layers.LAYERS)):
        own = [job for job in BLOCKS if job.problem.startswith(kind)]
        assert {layer for job in own for layer in job.problem.partition(":")[2].split(">")} == table.keys()
        assert {job.parameters["mode"] for job in own} == {"training", "inference"}


def test_each_step_of_a_block_is_finite_and_the_same():
    for job in BLOCKS[:60] + BLOCKS[-45:]:
        step, results = block_step(job, "cpu", reduced=True), []
        for _ in range(2):
            seed("cpu")
            results.append(torch.cat([part.flatten().float() for part in step()]))
        assert results[0].isfinite().all() and results[0].any(), job.name
        assert results[0].equal(results[1]), job.name


def test_only_a_blocks_written_out_functions_are_labelled_by_their_module():
    classes = {name for module in (image_layers, block_model, parts, token_layers) for name in vars(module)}
    labelled = {name: rule.label for name in classes if name[0].isupper() and (rule := MODULES.match([name]))}
    assert labelled == {"GELU": "activation_gelu", "RMSNorm": "normalization_rmsnorm"}


@pytest.mark.parametrize("job", NETWORKS, ids=lambda job: job.name)
def test_each_step_of_a_network_is_the_same(job):
    pytest.importorskip("transformers")
    step = network_step(job, "cpu", reduced=True)
    results = []
    for _ in range(2):
        seed("cpu")
        result = step()
        results.append(torch.cat([part.flatten().float() for part in result]))
    assert results[0].isfinite().all() and results[0].any()
    assert results[0].equal(results[1])


@pytest.mark.parametrize("name", ["causal-mistral-decode", "masked-albert-training", "seq2seq-t5-inference"])
def test_each_step_of_an_architecture_is_the_same(name, monkeypatch):
    pytest.importorskip("transformers")
    for constant, value in {"_WIDTHS": (256,), "_LENGTHS": (8,), "MOST_WORDS": 64}.items():
        monkeypatch.setattr(libraries, constant, value)
    [job] = (job for job in architectures.jobs(CPU) if job.name == f"arch-{name}")
    step, costs = libraries.architecture_step(replace(job, parameters={**job.parameters, "compiled": False}), "cpu"), []
    for _ in range(3):
        costs.append(estimate(step, True))
    assert costs[1] == costs[2] and costs[1].launches > 20


def test_kernelbench_lists_two_levels_in_order_without_running_them(tmp_path):
    for name in ("level1/10_Odd name!.py", "level1/2_Layer_.py", "level2/1_Two.py", "level3/1_Net.py"):
        write_problem(tmp_path / "KernelBench", name, text="raise SystemExit")
    names = [job.name for job in kernelbench.jobs(replace(CPU, kernelbench=tmp_path))]
    assert names == ["kb-level1-001-layer", "kb-level1-002-odd_name", "kb-level2-001-two"]
    assert list(kernelbench.jobs(CPU)) == []
    with pytest.raises(InputError, match="no KernelBench problems"):
        list(kernelbench.jobs(replace(CPU, kernelbench=tmp_path / "absent")))


def test_only_a_huge_problem_is_scaled_down(tmp_path):
    assert ScaledDownProblem(write_problem(tmp_path)).fit(reduced=False) == {32: 32, 96: 96}
    sizes = ScaledDownProblem(write_problem(tmp_path, rows=2**34)).fit(reduced=False)
    assert sizes[96] == 96
    assert 2**20 <= sizes[2**34] <= 2**23


def test_a_size_that_the_model_depends_on_is_kept(tmp_path):
    path = write_problem(tmp_path, rows=2**24, result="x.relu()[16777215]")
    sizes = ScaledDownProblem(path).fit(reduced=False)
    assert sizes[2**24] == 2**24
    assert sizes[96] < 96


def test_a_problem_runs_as_a_job(tmp_path):
    write_problem(tmp_path, rows=2**30)
    context = replace(CPU, kernelbench=tmp_path)
    run = kernelbench.prepare(next(kernelbench.jobs(context)), context)
    with torch.profiler.profile() as profile:
        run()
    assert [event.name for event in profile.events() if event.cpu_parent is None] == ["aten::linear", "aten::relu"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": "def ("}, "SyntaxError"),
        ({"text": "Model = None"}, "defines no class Model"),
        ({"text": "raise SystemExit(4)"}, "SystemExit"),
        ({"result": "x.missing"}, "AttributeError"),
        ({"result": "x / 0"}, "not finite"),
    ],
)
def test_a_broken_problem_is_an_input_error(tmp_path, change, message):
    write_problem(tmp_path, **change)
    context = replace(CPU, kernelbench=tmp_path)
    with pytest.raises(InputError, match=message):
        kernelbench.prepare(next(kernelbench.jobs(context)), context)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "jobs"), [(operators, SINGLES), (chains, CHAINS[:100]), (blocks, BLOCKS[:40]), (networks, NETWORKS)]
)
def test_on_a_gpu_jobs_are_finite_and_hold_no_more_memory_at_each_call(family, jobs):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")

    def held_after(run):
        run()
        # Autograd's thread can hold the last gradients until its next task.
        torch.ones(1, device="cuda", requires_grad=True).sum().backward()
        return torch.cuda.memory_allocated()

    for job in jobs:
        run = family.prepare(job, replace(CPU, device="cuda"))
        first = held_after(run)
        assert held_after(run) <= first + 2**26, job.name
