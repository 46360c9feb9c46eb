"""examples/finetune_gpt2.py, on a small model made here. CI also runs it on the real one."""

import os
import re
import runpy
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support.processes import ROOT, dipu, python

EXAMPLE = ROOT / "examples" / "finetune_gpt2.py"


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=symbols[-1]
    ).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=257,
        n_positions=128,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=256,
        eos_token_id=256,
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def losses(result):
    return [float(loss) for loss in re.findall(r"loss[a-z :]* (\d+\.\d+)", result.stdout)]


def test_is_an_ordinary_cuda_script():
    assert "dipu" not in EXAMPLE.read_text(encoding="utf-8").lower()


@pytest.mark.slow
def test_losses_equal_the_cpus_without_dropout(small_model, tmp_path):
    options = ["--model", small_model, "--steps", 8, "--no-dropout", "--learning-rate", 3e-3]
    on_device = dipu("run", EXAMPLE, *options, "--output", tmp_path / "saved")
    on_cpu = python(EXAMPLE, *options, "--device", "cpu")
    assert "Training on cuda:0" in on_device.stdout
    assert "dipu" not in on_cpu.stderr
    before, *steps, reloaded = losses(on_device)
    assert len(steps) == 8
    assert reloaded < before - 0.5
    assert losses(on_device) == pytest.approx(losses(on_cpu), rel=1e-6)
    assert on_device.stdout.split("\n\n", 1)[1].lstrip().startswith("A function definition")
    assert (tmp_path / "saved" / "model.safetensors").exists()


@pytest.fixture
def refusal(small_model, tmp_path, monkeypatch, capsys):
    """Runs the example in this process, and gives what it says as it fails."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("text.txt").write_text("Some words to learn. " * 20)

    def run(*flags):
        common = ["--model", str(small_model), "--text=~/text.txt", "--steps=2"]
        monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *common, *flags])
        with pytest.raises(SystemExit) as ending:
            runpy.run_path(str(EXAMPLE))["main"]()
        assert ending.value.code
        return f"{capsys.readouterr().err}{ending.value.code}"

    verbosity = transformers.logging.get_verbosity()
    yield run
    transformers.logging.set_verbosity(verbosity)


def test_short_text_is_explained(refusal):
    Path("text.txt").write_bytes("\ufeffshort\r\n".encode())
    assert "The text has 7 tokens, and two blocks need 256" in refusal()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--device=gpu", "Cannot use --device 'gpu'"),
        ("--device=CUDA:9", "invalid device ordinal"),
        (f"--seed={2**64}", "64 bits"),
    ],
)
def test_bad_flag_is_explained(flag, message, refusal):
    assert message in refusal(flag)


def test_incomplete_model_is_explained(refusal, small_model):
    shutil.copytree(small_model, "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    shutil.copytree(small_model, "cut")
    os.truncate("cut/model.safetensors", 3000)
    for folder in ("bare", "cut"):
        assert "does not hold a language model and its tokenizer" in refusal(f"--model=~/{folder}")


def test_diverged_model_is_not_saved(refusal):
    assert "diverged" in refusal("--learning-rate=1e30", "--output=~/saved")
    assert os.listdir("saved") == []


@pytest.mark.slow
def test_unreachable_hub_is_named(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        result = dipu("run", EXAMPLE, check=False, HF_ENDPOINT=hub, HF_HOME=tmp_path, NO_PROXY="*")
    assert result.returncode == 1
    assert "Hugging Face hub is unreachable" in result.stderr
    assert "Traceback" not in result.stderr
