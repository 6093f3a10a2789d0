import json
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import typer
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

from kernelsight.cli.evaluate import evaluate
from kernelsight.core.errors import InputError
from kernelsight.core.taxonomy import L1
from kernelsight.corpus.flags import FLAGS
from kernelsight.corpus.store import Corpus, write_shard
from kernelsight.learn import baselines, subsets
from kernelsight.learn.evaluation import Evaluation, hard_bins, score_model, score_shares
from kernelsight.learn.examples import SPLITS, Examples, members
from kernelsight.phases.model import ROWS, Description, Model, Prediction, problem_key
from kernelsight.phases.networks import Network, shapes
from made_up_corpus import COMMON, DEVICE, made_up_trace, made_up_traces, write_made_up_corpus
from tiny_model import tiny_model


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(baselines, "BINS_PER_CLASS", 60)
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_made_up_corpus(tmp_path_factory.mktemp("corpus"), chains=12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


def run(*arguments):
    app = typer.Typer()
    app.command()(evaluate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def scores(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def corpus_of(folder, traces):
    write_shard(folder / "only.shard", traces)
    return folder


def test_saved_predictions_give_the_printed_score(tmp_path, model):
    first, second = (made_up_trace(f"net{n}", COMMON[n : n + 3], motif="networks") for n in range(2))
    silent = {name: np.where(np.arange(512) < 100, np.nan, values) for name, values in second.live.items()}
    (tmp_path / "corpus").mkdir()
    folder = corpus_of(
        tmp_path / "corpus", [first, replace(second, live=silent, device=replace(DEVICE, capability=(8, 0)))]
    )
    outputs = ["--predictions", tmp_path / "bins.npz", "--confusion", tmp_path / "confusion.png"]
    found = scores("--corpus", folder, "--model", model, "--split", "networks", "--channels", "live", *outputs)
    saved = np.load(tmp_path / "bins.npz")
    true, predicted, trace = saved["true_l1"], saved["predicted_l1"], saved["trace"]
    assert true.shape == predicted.shape == trace.shape == (found["bins"],)
    assert (true >= 0).all() and saved["trace_names"].tolist() == ["net0", "net1"]
    assert ((predicted == -1) == ((trace == 1) & (saved["bin"] < 100))).all()
    assert found["l1_macro_f1"] == pytest.approx(f1_score(true, predicted, labels=range(4), average="macro"))
    assert 0.5 < found["l1_macro_f1"] < 1 and 0.5 < found["f1_at_50"] < 1
    assert found["l1_accuracy"] == pytest.approx(1 - found["unknown_share"])
    assert found["apart"]["unseen_kernels"]["bins"] == found["bins"]
    assert len(found["warnings"]) == 1 and "sm_80" in found["warnings"][0]
    assert (tmp_path / "confusion.png").read_bytes().startswith(b"\x89PNG")


def test_live_hides_what_deep_passes_measured(tmp_path, model):
    folder = corpus_of(tmp_path, [replace(made_up_trace("net", COMMON[:3], motif="networks"), live={})])
    arguments = ["--corpus", folder, "--model", model, "--split", "networks", "--channels"]
    assert scores(*arguments, "all")["unknown_share"] < scores(*arguments, "live")["unknown_share"] == 1


def test_problems_that_training_saw_are_left_out_of_held_out_splits(tmp_path, corpus, model):
    opened, plain = Corpus(corpus), Model.load(model)
    problems = {split: [opened.trace(name).problem for name in names] for split, names in members(opened).items()}
    trained, chosen = problems["test"][0], problems["networks"]
    about = msgspec.structs.replace(
        plain.description,
        trained_on=tuple(map(problem_key, [trained, *problems["train"]])),
        chosen_on=tuple(map(problem_key, chosen + problems["val"])),
    )
    (moved := tmp_path / "moved.safetensors").write_bytes(Model(about, plain.weights).to_bytes())
    found = scores("--corpus", corpus, "--model", moved)
    left_out = {split: found["splits"][split]["left_out"] for split in ("train", "val", "test", "networks")}
    assert left_out == {"train": 0, "val": 0, "test": problems["test"].count(trained), "networks": 2}
    assert found["splits"]["test"]["traces"] == len(problems["test"]) - left_out["test"]
    assert any("out of test" in warning for warning in found["warnings"])
    with pytest.raises(InputError, match="saw every problem"):
        run("--corpus", corpus, "--model", moved, "--split", "networks")


@pytest.mark.parametrize("live", [False, True])
def test_a_network_that_reads_code_gets_it_unless_deep_passes_are_hidden(tmp_path, live):
    network, random = Network("vit", 8, 1, sass=True), np.random.default_rng(0)
    weights = {name: random.normal(size=shape).astype("f4") for name, shape in shapes(network, len(ROWS)).items()}
    model, trace = Model(Description(network, (), COMMON, False), weights), made_up_trace("n", COMMON, motif="networks")
    without = replace(trace, kernels=tuple(replace(facts, instructions=None) for facts in trace.kernels))
    first, second = (
        Evaluation(Corpus(corpus_of(tmp_path, [each])), model, live=live).score("networks").figures
        for each in (trace, without)
    )
    assert (first == second) == live


def test_every_split_is_reported(corpus, model):
    found = scores("--corpus", corpus, "--model", model)["splits"]
    assert (*found, "blind") == SPLITS
    assert found["test"]["l1_macro_f1"] > 0.95
    assert found["train"]["apart"]["unseen_kernels"] == {
        "bins": 0,
        "l1_accuracy": None,
        "l1_macro_f1": None,
        "unknown_share": None,
    }
    lines = run("--corpus", corpus, "--model", model).stdout.splitlines()
    assert tuple(line.partition(":")[0] for line in lines if "labelled bins" in line) == SPLITS[:-1]


def test_one_split_lists_its_classes(corpus, model):
    lines = run("--corpus", corpus, "--model", model, "--split", "networks").stdout.splitlines()
    assert {line.split()[0] for line in lines[-len(L1) :]} == set(L1)


def test_each_head_and_subset_is_scored_against_its_own_labels():
    data = Examples.of((made_up_trace("mixed", COMMON[:2], marked=True), made_up_trace("pure", COMMON[2:3])))
    masks = hard_bins(data, subsets.KernelSet.of(data.traces[:1]))
    single = np.eye(len(L1))[data.l1]
    l1 = np.where(masks["boundary_bins"], -1, data.l1)
    found = score_model(data, Prediction(l1, data.l2, single, single, data.flags * 0.6, data.spatial), masks)
    apart = found["apart"]
    assert (apart["boundary_bins"]["bins"], apart["boundary_bins"]["l1_accuracy"]) == (12, 0)
    assert (apart["unseen_kernels"]["bins"], apart["unseen_kernels"]["l1_accuracy"]) == ((data.l1[1] >= 0).sum(), 1)
    assert apart["several_classes"]["l1_accuracy"] == pytest.approx(1 - 12 / (data.l1[0] >= 0).sum())
    assert found["overlap_f1"] == {"matmul": 1, "conv": 1, "activation": 1, "memory_movement": 0}
    assert (found["overlap_macro_f1"], apart["overlapping_bins"]["overlap_macro_f1"]) == (0.75, 0.5)
    assert found["flags_f1"] == {FLAGS[1]: 1}
    assert (found["l2_macro_f1"], found["spatial_accuracy"], found["calibration_error"]) == (1, 1, 0)


@pytest.mark.parametrize(("confidence", "margin", "covered"), [(1.0, 0, 0), (0.75, 0.375, 1)])
def test_a_wrong_share_is_covered_only_if_the_model_doubts_it(confidence, margin, covered):
    true, said = np.array([[0, 0, 1, 1, -1]]), np.array([[0, 0, 0, 1, 2]])
    probabilities = confidence * np.eye(len(L1))[said] + (1 - confidence) * np.eye(len(L1))[1 - said]
    found = score_shares(true, Prediction(said, None, probabilities, None, None, None))
    assert found == pytest.approx({"count": 2, "error": 0.25, "margin": margin, "covered": covered})


def test_scoring_a_model_loads_neither_torch_nor_scikit_learn(corpus, model):
    program = "import typer, kernelsight.cli.evaluate as command; typer.run(command.evaluate)"
    arguments = ["--corpus", corpus, "--model", model, "--split", "networks"]
    command = [sys.executable, "-X", "importtime", "-c", program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "safetensors" in loaded and not loaded & {"torch", "sklearn", "matplotlib"}


def test_the_baselines_are_scored_beside_the_model(corpus, model):
    found = scores("--corpus", corpus, "--model", model, "--split", "networks", "--baselines")
    f1 = {name: own["l1_macro_f1"] for name, own in found["baselines"].items()}
    assert f1["majority"] < 0.05 and min(f1["logistic"], f1["trees"]) > 0.7
    assert found["l1_macro_f1"] > 0.7


def test_baselines_depend_on_train_and_the_seed_alone(tmp_path):
    traces = [made_up_trace(f"t{n}", COMMON[:2], problem=f"p{n}", seed=n) for n in range(6)]
    train = members(Corpus(corpus_of(tmp_path, traces)))["train"]
    changed = [trace if trace.name in train else replace(trace, live={}) for trace in traces]
    probe = Examples.of((made_up_trace("probe", COMMON[:4]),)).data[0]

    def answers(traces, seed):
        fitted = Evaluation(Corpus(corpus_of(tmp_path, traces)), Model.shipped(), baselines=True, seed=seed).baselines
        return [each.probabilities(probe) for each in fitted.values()]

    first = answers(traces, 0)
    assert len(train) < len(traces)
    assert np.array_equal(first, answers(changed, 0))
    assert not np.array_equal(first, answers(traces, 1))


def test_the_window_is_centred_and_its_ends_repeat():
    features = baselines.window(np.r_[1:20, np.nan][None])
    assert features[9].tolist() == [*range(2, 19), 0]
    assert features[0].tolist() == [*[1] * 8, *range(1, 10), 0]
    assert features[-1, -1] == 1


def test_the_trees_see_as_far_as_the_network():
    assert baselines.RINGS[-1] == Model.shipped().description.network.window[1]
    features = baselines.summary(np.arange(400, dtype=np.float32)[None])
    assert (features[200, :9] - 200).tolist() == [0, -1.5, 1.5, -5.5, 5.5, -20.5, 20.5, -79.5, 79.5]


def test_baselines_need_something_to_learn():
    with pytest.raises(InputError, match="two classes"):
        baselines.fit_baselines(Examples.of((made_up_trace("one", COMMON[:1]),)))
    with pytest.raises(InputError, match="no channel varies"):
        baselines.fit_baselines(Examples.of((replace(made_up_trace("two", COMMON[:2]), live={}),)).live_only())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--split dev", "no split named dev"),
        ("--corpus absent", "no corpus folder"),
        ("--corpus .", "holds no traces"),
        ("--model kept", "not a model"),
        ("--predictions new.npz", "for one split"),
        ("--split val --predictions kept", "exists"),
        ("--split val --predictions new --confusion ./new", "the same file"),
        ("--model tiny.safetensors --split networks --predictions new.npz", "no labelled bins"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").mkdir()
    corpus_of(tmp_path / "corpus", made_up_traces(1)[:1])
    tiny_model(tmp_path)
    (tmp_path / "kept").write_text("mine")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match=message):
        run(*arguments.split())
    assert sorted(tmp_path.iterdir()) == before and (tmp_path / "kept").read_text() == "mine"
