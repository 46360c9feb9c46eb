"""Models that train in 16 bits follow the losses of their float32 runs."""

import pydoc_data.topics

import torch
import torch.nn.functional as F
import transformers
from torch import nn

QWEN_STEPS, UNET_STEPS = 200, 80
WINDOW = 10  # Steps whose losses are averaged, since two runs' single steps drift apart.
SIDE = 192  # An image has more pixels than a 16-bit integer can count.


def assert_follows(name, losses, in_float32, tolerance):
    ours, theirs = (torch.tensor(run).view(-1, WINDOW).mean(1) for run in (losses, in_float32))
    gap = (ours / theirs - 1).abs().max().item()
    print(
        f"{name}: {losses[0]:.4f} to {ours[-1]:.4f}, in float32 {in_float32[0]:.4f} to "
        f"{theirs[-1]:.4f}. Over {WINDOW} steps they differ by at most {gap:.2%}."
    )
    assert gap < tolerance


def text_as_bytes():
    topics = pydoc_data.topics.topics
    return torch.tensor(list("\n".join(topics[name] for name in sorted(topics)).encode()))


def qwen_losses(text, dtype, rounds_weights=False):
    torch.manual_seed(0)
    config = transformers.Qwen2Config(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    model = transformers.Qwen2ForCausalLM(config).to("cuda", dtype)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=0)
    losses = []
    # A batch has hundreds of spaces, whose gradients meet in one row of the embedding.
    for starts in torch.randint(len(text) - 64, (QWEN_STEPS, 32, 1)):
        tokens = text[starts + torch.arange(64)].cuda()
        loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        for weight in model.parameters() if rounds_weights else ():
            weight.detach().copy_(weight.bfloat16())
        losses.append(loss.item())
    return losses


def test_qwen_in_bfloat16_follows_float32():
    text = text_as_bytes()
    losses = qwen_losses(text, torch.bfloat16)
    assert_follows("Qwen in bfloat16", losses, qwen_losses(text, torch.float32), tolerance=0.05)
    # Most of that gap is bfloat16's own: a norm's weight of 1 cannot take a step of 2e-3.
    with_rounded_weights = qwen_losses(text, torch.float32, rounds_weights=True)
    assert_follows(
        "The same, beside rounded weights", losses, with_rounded_weights, tolerance=0.015
    )
    # It has learnt more than how common each byte is.
    entropy = torch.special.entr(text.bincount() / len(text)).sum().item()
    assert max(losses[-WINDOW:]) < entropy


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.SiLU())


class WarpingUNet(nn.Module):
    """Predicts a flow, and samples its own features along it."""

    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = block(1, 8), block(8, 8), block(16, 8)
        self.flow, self.head = nn.Conv2d(8, 2, 1), nn.Conv2d(8, 1, 1)
        grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, SIDE, SIDE], align_corners=False)
        self.register_buffer("grid", grid)

    def forward(self, images):
        fine = self.down(images)
        coarse = F.interpolate(self.middle(F.max_pool2d(fine, 2)), scale_factor=2, mode="bilinear")
        features = self.up(torch.cat([fine, coarse], dim=1))
        grid = self.grid + self.flow(features).permute(0, 2, 3, 1) * (8 / SIDE)
        warped = F.grid_sample(features, grid.to(features.dtype), align_corners=False)
        assert warped.dtype == (torch.float16 if torch.is_autocast_enabled() else torch.float32)
        return self.head(warped)


def unet_losses(in_float16):
    """It learns to restore smooth images that have been shifted and given noise."""
    torch.manual_seed(0)
    model = WarpingUNet().cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    scaler = torch.amp.GradScaler(init_scale=2.0**12, enabled=in_float16)
    losses = []
    for _ in range(UNET_STEPS):
        clean = F.interpolate(torch.randn(2, 1, 24, 24), size=SIDE, mode="bicubic")
        spoiled = clean.roll(2, dims=3) + 0.3 * torch.randn_like(clean)
        with torch.autocast("cuda", torch.float16, enabled=in_float16):
            loss = F.mse_loss(model(spoiled.cuda()), clean.cuda())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert scaler.get_scale() == (2.0**12 if in_float16 else 1), "A step overflowed."
    return losses


def test_unet_under_float16_autocast_follows_float32():
    losses = unet_losses(in_float16=True)
    assert_follows("U-Net in float16", losses, unet_losses(in_float16=False), tolerance=0.01)
    assert max(losses[-WINDOW:]) < losses[0] / 2
