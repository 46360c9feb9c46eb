"""Trains a small Llama twice, with transformers' own layers and then with Liger's kernels."""

import json
import sys

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

import torch_dipu


def losses(dtype):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = LlamaForCausalLM(config).to("cuda", dtype).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    tokens = torch.randint(128, (2, 8)).cuda()
    for _ in range(6):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


dtype = getattr(torch, sys.argv[1])
eager = list(losses(dtype))
apply_liger_kernel_to_llama()
with torch_dipu.record_fallbacks() as report:
    liger = list(losses(dtype))
kernels = [op for op in report if op.startswith("triton::")]
print(json.dumps({"eager": eager, "liger": liger, "kernels": kernels}))
