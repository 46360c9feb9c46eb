"""Fine-tune a pretrained GPT-2 on a text, save it, load it again and let it write."""

import argparse
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer

HELD_OUT_BLOCKS = 8


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def user_path(text: str) -> Path:
    """The shell leaves the `~` in `--text=~/book.txt` alone."""
    return Path(os.path.expanduser(text))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--model",
        type=os.path.expanduser,
        default="distilbert/distilgpt2",
        help="a model of the hub, or a folder",
    )
    add("--text", type=user_path, help="a UTF-8 file (default: Python's language reference)")
    add("--output", type=user_path, help="the folder to save to (default: a temporary one)")
    add("--steps", type=positive, default=40)
    add("--batch-size", type=positive, default=2)
    add("--block-size", type=positive, default=128, help="tokens in each sequence")
    add("--learning-rate", type=float, default=1e-4)
    add("--no-dropout", action="store_true")
    add("--prompt", default="A function definition")
    add("--new-tokens", type=positive, default=40)
    add("--seed", type=int, default=0)
    add("--device", type=str.lower, default="cuda", help="such as cuda:1 or cpu")
    options = parser.parse_args()
    if options.block_size < 2:
        parser.error("--block-size must be 2 or more, so that there is a token to predict")
    if not 0 < options.learning_rate < math.inf:
        parser.error("--learning-rate must be a number above 0")
    if not -(2**63) <= options.seed < 2**64:
        parser.error("--seed must fit in 64 bits")
    return options


def check_device(name: str) -> None:
    if name.startswith("cuda") and not torch.cuda.is_available():
        sys.exit("No CUDA device is available. To run without one, pass --device cpu.")
    try:
        torch.zeros(1).to(name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        sys.exit(f"Cannot use --device '{name}'. Give one such as cuda, cuda:0 or cpu.\n{error}")


def read_text(path: Path | None) -> str:
    if path is None:
        return "\n\n".join(topics.values())
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}.")
    except UnicodeDecodeError as error:
        sys.exit(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.")


def is_hub_reachable(model: str) -> bool:
    """Asks once. Left to find out by itself, transformers retries for half a minute a file."""
    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"), timeout=20)
    except (HfHubHTTPError, HFValidationError):
        return True
    except Exception:  # Which class a failed connection raises depends on the hub's HTTP library.
        return False
    return True


def load(source: str) -> tuple[Any, Any]:
    is_folder = Path(source).is_dir()
    offline = is_folder or not is_hub_reachable(source)
    try:
        model = AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, local_files_only=offline
        )
        tokenizer = AutoTokenizer.from_pretrained(source, local_files_only=offline)
        if not tokenizer("text", add_special_tokens=False).input_ids:
            raise ValueError("The tokenizer's files are missing.")
        return model, tokenizer
    except (OSError, ValueError, SafetensorError) as error:
        if is_folder:
            cause = "The folder does not hold a language model and its tokenizer."
        elif offline:
            cause = "The Hugging Face hub is unreachable. Reconnect, or give --model a folder."
        else:
            cause = "It is neither a folder nor a language model that the hub lets you download."
        sys.exit(f"Cannot load '{source}'. {cause}\n{error}")


def split_into_blocks(tokens: list[int], size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The blocks to train on, and a few others to judge by."""
    count = len(tokens) // size
    if count < 2:
        sys.exit(
            f"The text has {len(tokens)} tokens, and two blocks need {2 * size}. Give a longer "
            "text, or a smaller --block-size."
        )
    blocks = torch.tensor(tokens[: count * size]).view(count, size)[torch.randperm(count)]
    held_out = min(HELD_OUT_BLOCKS, math.ceil(count / 10))
    return blocks[held_out:], blocks[:held_out]


def batches(blocks: torch.Tensor, size: int) -> Iterator[torch.Tensor]:
    while True:
        yield from blocks[torch.randperm(len(blocks))].split(size)


@torch.no_grad()
def evaluate(model: Any, blocks: torch.Tensor) -> float:
    model.eval()
    losses = [model(block, labels=block).loss for block in blocks.to(model.device).split(1)]
    return torch.stack(losses).mean().item()


def train(model: Any, blocks: torch.Tensor, options: argparse.Namespace) -> None:
    model.train(not options.no_dropout)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)
    started = time.perf_counter()
    for step, batch in zip(range(1, options.steps + 1), batches(blocks, options.batch_size)):  # noqa: B905
        batch = batch.to(model.device)
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        elapsed = time.perf_counter() - started
        print(f"step {step}/{options.steps}  loss {loss.item():.6f}  {elapsed:.0f} s", flush=True)
        if not loss.isfinite():
            break


def generate(model: Any, tokenizer: Any, options: argparse.Namespace) -> str:
    prompt = tokenizer(options.prompt or tokenizer.eos_token, return_tensors="pt").to(model.device)
    tokens = model.generate(
        **prompt,
        max_new_tokens=options.new_tokens,
        do_sample=True,
        top_k=40,
        pad_token_id=tokenizer.eos_token_id,
    )
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


def check_lengths(model: Any, tokenizer: Any, options: argparse.Namespace) -> None:
    limit = getattr(model.config, "max_position_embeddings", math.inf)
    generated = max(len(tokenizer(options.prompt).input_ids), 1) + options.new_tokens
    for what, length in [
        ("--block-size", options.block_size),
        ("--prompt with --new-tokens", generated),
    ]:
        if length > limit:
            sys.exit(f"{what} is {length} tokens, and this model takes at most {limit}.")


def main() -> None:
    options = parse_options()
    check_device(options.device)
    transformers.logging.set_verbosity_error()
    torch.manual_seed(options.seed)
    text = read_text(options.text)
    if options.output is not None:
        try:
            options.output.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=options.output).close()
        except OSError as error:
            sys.exit(f"Cannot save to {options.output}: {error.strerror}.")

    print(f"Loading {options.model}", flush=True)
    model, tokenizer = load(options.model)
    check_lengths(model, tokenizer, options)
    model.to(options.device)
    training, held_out = split_into_blocks(tokenizer(text).input_ids, options.block_size)
    print(f"Training on {model.device} with {training.numel():,} tokens")
    print(f"Held-out loss before training: {evaluate(model, held_out):.6f}", flush=True)
    train(model, training, options)
    if not math.isfinite(evaluate(model, held_out[:1])):
        sys.exit("The training has diverged, so nothing is saved. Lower --learning-rate.")

    with tempfile.TemporaryDirectory() as temporary:
        folder = str(options.output or temporary)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        print(f"Saved to {options.output or 'a temporary folder (--output keeps it)'}")
        model, tokenizer = load(folder)
        model.to(options.device)
        print(f"Held-out loss after reloading: {evaluate(model, held_out):.6f}")
        print(f"\n{generate(model, tokenizer, options)}")


if __name__ == "__main__":
    main()
