"""examples/finetune_gpt2.py, on a small model made here. CI also runs it on the real one."""

import re
import socket

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.processes import ROOT, dipu, python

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


def test_short_text_is_explained(small_model, tmp_path):
    (tmp_path / "text.txt").write_bytes("\ufeffshort\r\n".encode())
    result = dipu(
        "run", EXAMPLE, "--model", small_model, "--text", tmp_path / "text.txt", check=False
    )
    assert result.returncode == 1
    assert "The text has 7 tokens, and two blocks need 256" in result.stderr


def test_unreachable_hub_is_named(tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        result = dipu("run", EXAMPLE, check=False, HF_ENDPOINT=hub, HF_HOME=tmp_path, NO_PROXY="*")
    assert result.returncode == 1
    assert "Hugging Face hub is unreachable" in result.stderr
    assert "Traceback" not in result.stderr
