"""Pretrained models, from a folder to an audit without that folder and to transformers' own pipelines."""

import json

import pandas as pd
import peft
import pytest
import timm
import torch
import transformers

import ledger as api
from fl_core.models import make_module
from fl_core.pretrained import hollow
from fl_core.readers.files import read_inputs, read_samples
from ledger.storage.locate import open_source
from ledger.storage.source import read_chain
from tests.data import made_up
from tests.running import OTHER_CPU, ledger, python
from tests.tasks.made_up import federation, publish
from tests.tasks.test_tasks import table

CASES = {
    "bert": ("notes", ["--text", "text", "--lora", 4, "--epochs", 3, "--lr", 0.01]),
    "gpt2": ("story", ["--lora", 4, "--length", 8, "--lr", 0.01]),
    "vit": ("stripes", ["--lr", 0.001, "--batch-size", 8]),
    "timm": ("stripes", ["--lr", 0.003, "--batch-size", 8, "--epochs", 2]),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each model's folder is moved away once its run has ended."""
    made = {}
    for case, (kind, flags) in CASES.items():
        folder = made[case] = tmp_path_factory.mktemp(case)
        if case == "timm":
            torch.manual_seed(0)
            timm.models.save_for_hf(timm.create_model("test_resnet"), folder / "hub", safe_serialization=True)
            model = f"timm:{folder}/hub"
        else:
            model = publish(case, folder / "hub", torch.bfloat16 if case == "gpt2" else torch.float32)
        data = made_up.federation(kind, folder) if kind == "stripes" else federation(kind, folder)
        result = ledger("train", "--out", folder / "run", "--rounds", 3, "--model", model, *data, *flags)
        assert result.status == 0, result.err
        (folder / "hub").rename(folder / "moved")
        assert ledger("model", folder / "run", "--format", "transformers", "-o", folder / "tuned").status == 0
    return made


def genesis_of(folder):
    with open_source(folder / "run") as source:
        return read_chain(source).genesis


@pytest.mark.parametrize("case", CASES)
def test_it_learns_and_pays_both_members(case, runs):
    rows = table(ledger("metrics", runs[case] / "run"))
    assert rows.loss.iloc[-1] < 0.9 * rows.loss[0]
    assert rows.share.tail(2).tolist() == pytest.approx([0.5, 0.5], abs=0.25)


def test_each_verifies_on_another_cpu_with_no_hub(runs):
    commands = [["verify", str(folder / "run")] for folder in runs.values()]
    script = f"from cli.main import run; print([run(each) for each in {commands}])"
    result = python("-c", script, env=OTHER_CPU | {"HF_HUB_OFFLINE": "1"})
    assert result.out.endswith(f"{[0] * len(runs)}\n"), result


def test_a_run_is_resumed_with_no_hub(runs):
    assert ledger("train", "--resume", "--out", runs["bert"] / "run").status == 0


def test_an_update_is_the_adapter_and_the_head_alone(runs):
    names = [spec.name for spec in genesis_of(runs["bert"]).model.tensors]
    assert [name for name in names if "lora_" not in name and "modules_to_save" not in name] == []


def test_the_base_is_stored_once_in_its_own_precision(runs, tmp_path):
    frozen = genesis_of(folder := runs["gpt2"]).model.frozen
    with open_source(folder / "run") as source:
        assert len(source.blob(frozen.digest)) < 0.55 * frozen.layout.file_size
    assert ledger("model", folder / "run", "-o", tmp_path / "m.safetensors").status == 0
    ours = api.load_model(tmp_path / "m.safetensors").module().get_input_embeddings().weight
    assert torch.equal(ours, transformers.AutoModel.from_pretrained(folder / "moved").wte.weight.float())


def test_a_pipeline_and_peft_predict_what_the_ledger_does(runs):
    folder = runs["bert"]
    texts = pd.read_csv(folder / "north.csv").text[:8].tolist()
    ours = api.load_model(folder / "run").predict(folder / "north.csv")[:8]
    theirs = transformers.pipeline("text-classification", str(folder / "tuned"), truncation=True)(
        texts, batch_size=4
    )
    assert [each["label"] for each in theirs] == [each.prediction for each in ours]
    assert [each["score"] for each in theirs] == pytest.approx([each.confidence for each in ours], abs=2e-4)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "moved")
    tokens = transformers.AutoTokenizer.from_pretrained(folder / "moved")(
        texts, padding=True, return_tensors="pt"
    )
    chances = peft.PeftModel.from_pretrained(base, folder / "tuned/adapter")(**tokens).logits.softmax(1)
    assert chances[:, 0].tolist() == pytest.approx([each.probabilities["animal"] for each in ours], abs=2e-4)


def test_a_language_models_loss_is_transformers_own(runs, tmp_path):
    folder = runs["gpt2"]
    samples = read_samples(api.load_model(folder / "run").card.task, folder / "validation.txt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "tuned")
    rows = torch.cat([torch.tensor(samples.x[:, :1]).long(), torch.tensor(samples.y)], 1)
    losses = [model(row[None].clamp(min=0), labels=row[None]).loss.item() for row in rows]
    assert table(ledger("metrics", folder / "run")).loss.iloc[-1] == pytest.approx(
        sum(losses) / len(losses), abs=1e-4
    )
    (tmp_path / "prompt.txt").write_text("The dog took")
    text = transformers.pipeline("text-generation", str(folder / "tuned"))(
        "The dog took", max_new_tokens=1, do_sample=False
    )
    assert (
        text[0]["generated_text"].removeprefix("The dog took")
        == api.load_model(folder / "run").predict(tmp_path / "prompt.txt")[0].prediction
    )


@pytest.mark.parametrize("end", [2, [2, 1]])
def test_a_causal_classifier_with_no_padding_token_finds_each_texts_end(end, tmp_path):
    model = publish("gpt2", hub := tmp_path / "hub")
    settings = json.loads((hub / "config.json").read_text())
    (hub / "config.json").write_text(json.dumps(settings | {"pad_token_id": None, "eos_token_id": end}))
    made_up.notes(12, 0).to_csv(path := tmp_path / "notes.csv", index=False)
    with api.start(tmp_path / "run", {"a": 12}, path, model=model, text="text") as run:
        (x, _), module = run.read(path), run.model().eval()
    texts = [ids[mask > 0] for ids, mask in zip(x["input_ids"], x["attention_mask"], strict=True)]
    alone = torch.cat([module(ids[None]).logits for ids in texts])
    assert torch.allclose(module(**x).logits, alone, atol=1e-5)


def test_only_an_answer_counts(runs, tmp_path):
    model = f"hf:{runs['gpt2']}/moved"
    pd.DataFrame({"ask": ["The cat took a"] * 4, "say": ["hammer ."] * 4}).to_csv(path := tmp_path / "v.csv")
    with api.start(
        tmp_path / "run", {"a": 4}, path, model=model, task="language-model", text="ask", label="say"
    ) as run:
        x, y = run.read(path)
    words = transformers.AutoTokenizer.from_pretrained(runs["gpt2"] / "moved").convert_ids_to_tokens
    assert words(x["input_ids"][0][x["attention_mask"][0] > 0].tolist()) == [
        "The",
        "cat",
        "took",
        "a",
        "hammer",
        ".",
    ]
    assert (y[0, :3].tolist(), words(y[0, 3:6].tolist())) == ([-100] * 3, ["hammer", ".", "<end>"])


@pytest.mark.parametrize("case", ["vit", "timm"])
def test_an_image_pipeline_predicts_what_the_ledger_does(case, runs):
    folder = runs[case]
    paths = read_inputs((trained := api.load_model(folder / "run")).card.task, folder / "north.d")[0][::12]
    ours = trained.predict(folder / "north.d")[::12]
    theirs = [each[0] for each in transformers.pipeline("image-classification", str(folder / "tuned"))(paths)]
    assert [each["label"] for each in theirs] == [each.prediction for each in ours]
    assert [each["score"] for each in theirs] == pytest.approx([each.confidence for each in ours], abs=0.01)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_hidden_layers": 10**9}, "at most 256"),
        ({"max_position_embeddings": 10**12}, "at most"),
        ({"auto_map": {"AutoModel": "x.Y"}}, "no setting 'auto_map'"),
        ({"_attn_implementation": "some/kernel"}, "no setting"),
        ({"hidden_size": "wide"}, "unusable"),
    ],
)
def test_a_configuration_that_is_no_plain_model_is_refused_quickly(runs, change, cause):
    task = api.load_model(runs["bert"] / "run").card.task
    settings = json.dumps(json.loads(task.pretrained.configuration) | change)
    task = task.model_copy(
        update={"pretrained": task.pretrained.model_copy(update={"configuration": settings})}
    )
    with pytest.raises(api.InputError, match=cause), hollow():
        make_module("hf:bert", task)


@pytest.mark.parametrize(
    ("model", "kind", "cause"),
    [
        ("bert", "story", "no causal language model"),
        ("bert", "risks", "a column of text"),
        ("vit", "notes", "reads images"),
        ("file", "notes", "which brings its tokenizer"),
    ],
)
def test_a_model_for_other_data_is_refused(runs, model, kind, cause, tmp_path):
    (tmp_path / "net.py").write_text(
        "import transformers as t\n"
        "make = lambda: t.BertForSequenceClassification(t.BertConfig(hidden_size=12, num_hidden_layers=1))"
    )
    name = f"{tmp_path}/net.py:make" if model == "file" else f"hf:{runs[model]}/moved"
    result = ledger("train", "--out", tmp_path / "run", "--model", name, *federation(kind, tmp_path))
    assert (result.status, cause in result.err) == (2, True), result.err


def test_an_export_never_replaces_a_folder(runs):
    folder = runs["bert"]
    before = sorted((folder / "moved").iterdir())
    result = ledger("model", folder / "run", "--format", "transformers", "-o", folder / "moved")
    assert (result.status, sorted((folder / "moved").iterdir())) == (2, before)


@pytest.mark.full
def test_minilm_from_the_hub_needs_no_glue(tmp_path):
    flags = (
        "--text",
        "text",
        "--model",
        "hf:sentence-transformers/all-MiniLM-L6-v2",
        "--lora",
        8,
        "--rounds",
        2,
    )
    assert ledger("train", "--out", tmp_path / "run", *federation("notes", tmp_path), *flags).status == 0
    assert ledger("verify", tmp_path / "run").status == 0
    assert ledger("model", tmp_path / "run", "--format", "transformers", "-o", tmp_path / "tuned").status == 0
    assert (
        transformers.pipeline("text-classification", str(tmp_path / "tuned"))("a cow")[0]["label"] == "animal"
    )


def test_adapters_are_scored_to_first_order(runs):
    assert [case for case in CASES if genesis_of(runs[case]).rules.scoring.first_order] == ["bert", "gpt2"]
