"""Runs each of transformers' model types, shrunk and with random weights, beside the CPU.

    python -m tests.long.transformers_types [--every N]

The vendor is the one that the environment chooses. A type counts only if a guessed input runs on
the CPU. Each has a process of its own, under limits on time and parameters.
"""

import argparse
import collections
import inspect
import os
import signal
import warnings

import torch
import torch._dynamo  # Or each child would import it.
import transformers
from torch.utils._pytree import tree_leaves
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import torch_dipu
import torch_dipu._compose

MOST_PARAMETERS = 12_000_000
SECONDS = 15  # Of CPU time, for each side.
VERDICTS = ["on the device", "falls back", "differs", "fails", "not counted"]
SMALL = {
    "hidden_size d_model n_embd embed_dim dim embedding_size projection_dim": 64,
    "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim moe_intermediate_size": 64,
    "shared_expert_intermediate_size hidden_dim d_inner kv_lora_rank q_lora_rank": 64,
    "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth": 2,
    "num_attention_heads num_heads n_head n_heads num_key_value_heads": 4,
    "encoder_attention_heads decoder_attention_heads": 4,
    "head_dim d_kv": 16,
    "num_experts num_local_experts n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "vocab_size": 512,
    "image_size": 64,
}


def shrink(config):
    for names, small in SMALL.items():
        for name in names.split():
            if type(vars(config).get(name)) is int:
                setattr(config, name, min(getattr(config, name), small))
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PretrainedConfig):
            shrink(value)
        elif name.endswith("token_id") and type(value) is int and value >= 512:
            setattr(config, name, 1)
        elif name.endswith(("layer_types", "layers_block_type")) and isinstance(value, list):
            setattr(config, name, value[:1] + value[-1:])
    return config


def inputs_for(model):
    vision = getattr(model.config, "vision_config", model.config)
    side = getattr(vision, "image_size", 64)
    sides = side if isinstance(side, list | tuple) else (side, side)
    tokens = torch.randint(3, 20, (2, 8))
    guesses = {
        "input_ids": tokens,
        "pixel_values": torch.randn(2, getattr(vision, "num_channels", 3), *sides),
        "input_values": torch.randn(2, 2000),
    }
    taken = inspect.signature(model.forward).parameters
    inputs = {name: value for name, value in guesses.items() if name in taken}
    more = {"decoder_input_ids": tokens} if "decoder_input_ids" in taken else {}
    return [inputs | more, *({name: value} | more for name, value in inputs.items())]


def results_of(model, inputs):
    torch.manual_seed(0)
    with torch.no_grad():
        leaves = tree_leaves(model(**inputs))
    return [each.cpu() for each in leaves if torch.is_tensor(each) and each.is_floating_point()]


def on_the_cpu(name):
    """Raises unless some input gives finite results that do not depend on random numbers."""
    config = shrink(transformers.AutoConfig.for_model(name))
    with torch.device("meta"):
        assert transformers.AutoModel.from_config(config).num_parameters() <= MOST_PARAMETERS
    model = transformers.AutoModel.from_config(config).eval()
    for inputs in inputs_for(model):
        try:
            expected = results_of(model, inputs)
        except Exception:
            continue
        has_drawn = not torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())
        if expected and not has_drawn and all(each.isfinite().all() for each in expected):
            return model, inputs, expected
    raise ValueError("no input suits it")


def verdict_on(name):
    try:
        model, inputs, expected = on_the_cpu(name)
    except Exception:
        return "not counted", ""
    signal.signal(signal.SIGPROF, lambda *_: os._exit(VERDICTS.index("fails")))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        with torch_dipu.record_fallbacks() as report:
            got = results_of(model.cuda(), {key: value.cuda() for key, value in inputs.items()})
    except Exception as error:
        return "fails", repr(error)
    for one, other in zip(got, expected, strict=True):
        scale = other.abs().max().item() if other.numel() else 0
        if one.shape != other.shape or not torch.allclose(one, other, 1e-3, 1e-3 * scale):
            return "differs", ""
    return ("falls back", ", ".join(report)) if report else ("on the device", "")


def run(every=1):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    counts = collections.Counter()
    for name in list(MODEL_MAPPING_NAMES)[::every]:
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGPROF, lambda *_: os._exit(VERDICTS.index("not counted")))
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            verdict, detail = verdict_on(name)
            print(f"{name}: {verdict} {detail:.200}", flush=True)
            os._exit(VERDICTS.index(verdict))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        counts[VERDICTS[status] if status >= 0 else "fails"] += 1
    print(dict(counts))
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth type")
    run(parser.parse_args().every)
