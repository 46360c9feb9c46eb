"""Small models that must train and generate on the device as on the CPU, with no fallback."""

import copy

import pytest
import torch
import transformers
from torch import nn

from tests.support.set_ups import under
from tests.vendors.ascend.controls import counted_calls
from tests.vendors.ascend.set_ups import ASCEND

pytestmark = [pytest.mark.slow, under(ASCEND.but(DIPU_ON_FALLBACK="ERROR"))]

VOCABULARY = 48
STEPS = 4
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
# With the usual small weights, attention is nearly uniform, and a wrong mask would hardly show.
WEIGHTS = {"initializer_range": 0.2}


def gpt2(dropout=0.0):
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, **rates, **TOKENS, **WEIGHTS)
    return transformers.GPT2LMHeadModel(config)


class LowRank(nn.Module):
    """LoRA as peft applies it: float32 factors beside a frozen layer of any dtype."""

    def __init__(self, frozen, dropout):
        super().__init__()
        self.frozen = frozen
        down = nn.Linear(frozen.in_features, 4, bias=False)
        self.update = nn.Sequential(nn.Dropout(dropout), down, nn.Linear(4, frozen.out_features))

    def forward(self, x):
        return (self.frozen(x) + self.update(x.float()) * 0.5).to(x.dtype)


def decoder(family="Qwen2", dropout=0.0, has_lora=True):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "attention_dropout": dropout}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, **TOKENS, **WEIGHTS)
    model = getattr(transformers, f"{family}ForCausalLM")(config).bfloat16()
    if has_lora:
        model.requires_grad_(False)
        for layer in model.model.layers:
            attention = layer.self_attn
            attention.q_proj = LowRank(attention.q_proj, dropout)
            attention.v_proj = LowRank(attention.v_proj, dropout)
    model.activation_checkpointing_enable()
    return model


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        first, second = normalized(inputs, outputs, 3, stride), normalized(outputs, outputs, 3, 1)
        self.long_way = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.short_way = normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.long_way(x).add_(self.short_way(x)).relu_()


def normalized(inputs, outputs, size, stride):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def resnet():
    stem = [normalized(3, 8, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)]
    return nn.Sequential(*stem, Residual(8, 8, 1), Residual(8, 16, 2), *head)


def text():
    """One row is padded on the left, and one on the right."""
    tokens = torch.randint(3, VOCABULARY, (3, 12), generator=torch.Generator().manual_seed(1))
    tokens[0, :4] = tokens[1, -3:] = 0
    return tokens


def text_loss(model, device, step):
    tokens = text().to(device)
    mask = (tokens != 0).long() if step % 2 == 0 else None
    return model(tokens, attention_mask=mask, labels=tokens.masked_fill(tokens == 0, -100)).loss


def image_loss(model, device, _step):
    images = torch.randn(6, 3, 24, 24, generator=torch.Generator().manual_seed(1))
    return nn.functional.cross_entropy(
        model(images.to(device)), torch.arange(6).clamp(max=4).to(device)
    )


def train(model, loss_of, device, **options):
    model = copy.deepcopy(model).to(device).train()
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-3, **options)
    losses = []
    for step in range(STEPS):
        loss = loss_of(model, device, step)
        loss.backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    with torch.no_grad():
        return [*losses, loss_of(model.eval(), device, 0).item()]


def check_training(make, loss_of, tolerance, expected_ops):
    torch.manual_seed(0)
    model = make()
    on_cpu = train(model, loss_of, "cpu")
    assert on_cpu[0] - on_cpu[STEPS - 2] > 10 * tolerance, on_cpu
    for options, step in [({}, "ForeachAddcdivScalarV2"), ({"fused": True}, "ApplyAdamWV2")]:
        with counted_calls() as calls:
            losses = train(model, loss_of, "cuda", **options)
        assert losses == pytest.approx(on_cpu, abs=tolerance), options
        assert all(calls[f"aclnn{op}"] for op in [step, *expected_ops]), calls


def test_gpt2_trains():
    check_training(gpt2, text_loss, 1e-4, ["FlashAttentionScoreGrad", "LayerNormBackward"])


def test_resnet_trains():
    check_training(resnet, image_loss, 1e-3, ["ConvolutionBackward", "BatchNormBackward"])


def test_qwen_trains():
    check_training(decoder, text_loss, 1e-2, ["FlashAttentionScoreGrad"])


def test_llama_trains():
    check_training(lambda: decoder("Llama", has_lora=False), text_loss, 1e-2, ["SiluBackward"])


def test_autocast_trains():
    def narrow_loss(model, device, step):
        with torch.autocast(device, torch.bfloat16):
            return (image_loss if isinstance(model, nn.Sequential) else text_loss)(
                model, device, step
            )

    for model in gpt2(), resnet().to(memory_format=torch.channels_last):
        on_cpu = train(model, narrow_loss, "cpu")
        assert train(model, narrow_loss, "cuda") == pytest.approx(on_cpu, abs=0.05)


def test_checkpoints_repeat_the_dropout():
    def gradients(model, seed):
        torch.manual_seed(seed)
        trained = [each for each in model.parameters() if each.requires_grad]
        return torch.cat(
            [x.cpu().flatten() for x in torch.autograd.grad(text_loss(model, "cuda", 0), trained)]
        )

    for model in gpt2(0.2), decoder(dropout=0.2):
        model.cuda().train().activation_checkpointing_disable()
        with counted_calls() as calls:
            plain = gradients(model, 1)
        assert calls["aclnnDropoutGenMaskV2"] and calls["aclnnDropoutDoMask"]
        assert not torch.equal(plain, gradients(model, 2))
        model.activation_checkpointing_enable()
        assert torch.equal(plain, gradients(model, 1))


def generate(model, seed=0, **options):
    torch.manual_seed(seed)
    prompts = text()[::2].to(model.device)
    lengths = {"min_new_tokens": 3, "max_new_tokens": 4}
    return model.generate(prompts, attention_mask=(prompts != 0).long(), **lengths, **options).cpu()


def test_models_generate():
    sampling = {"top_k": 20, "top_p": 0.9, "temperature": 0.8, "repetition_penalty": 1.1}
    for model in decoder(), gpt2():
        model.eval().cuda()
        samples = [generate(model, seed, do_sample=True, **sampling) for seed in (1, 1, 2)]
        assert torch.equal(samples[0], samples[1]) and not torch.equal(samples[0], samples[2])
        assert samples[0].shape[1] >= 15 and samples[0].max() < VOCABULARY
        likeliest = generate(model.float())
        assert torch.equal(likeliest, generate(model.cpu()))
