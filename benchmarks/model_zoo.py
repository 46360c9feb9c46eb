"""Models of many kinds with random weights, at sizes that a CPU trains in about a second a step."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

# A model gives its loss for the inputs, or an object with `loss`.
Case = tuple[Any, dict[str, Tensor]]

WORDS = 8192


def _text(rows: int = 2, length: int = 128) -> dict[str, Tensor]:
    tokens = torch.randint(2, WORDS, (rows, length))
    return {"input_ids": tokens, "labels": tokens}


def _images(count: int, side: int) -> dict[str, Tensor]:
    return {
        "pixel_values": torch.randn(count, 3, side, side),
        "labels": torch.randint(10, (count,)),
    }


def _made(model: str, config: str, **options: Any) -> Any:
    return getattr(transformers, model)(getattr(transformers, config)(**options))


def _layers(width: int, layers: int, heads: int, inner: int) -> dict[str, int]:
    names = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    return dict(zip(names, (width, layers, heads, inner), strict=True))


def gpt2() -> Case:
    sizes = {"n_embd": 384, "n_layer": 4, "n_head": 6, "bos_token_id": 0, "eos_token_id": 1}
    return _made("GPT2LMHeadModel", "GPT2Config", vocab_size=WORDS, **sizes), _text()


def llama(width: int = 384, layers: int = 4) -> Case:
    sizes = _layers(width, layers, width // 64, width * 8 // 3 // 64 * 64)
    model = _made(
        "LlamaForCausalLM", "LlamaConfig", vocab_size=WORDS, num_key_value_heads=2, **sizes
    )
    return model, _text(1, 256)


def mixtral() -> Case:
    sizes = _layers(256, 2, 4, 512) | {"num_key_value_heads": 2, "num_local_experts": 8}
    return _made("MixtralForCausalLM", "MixtralConfig", vocab_size=WORDS, **sizes), _text()


def bert() -> Case:
    sizes = _layers(384, 4, 6, 1536)
    return _made("BertForMaskedLM", "BertConfig", vocab_size=WORDS, **sizes), _text()


def t5() -> Case:
    sizes = {"d_model": 256, "d_ff": 1024, "num_layers": 3, "num_heads": 4}
    sizes |= {"vocab_size": WORDS, "decoder_start_token_id": 0}
    return _made("T5ForConditionalGeneration", "T5Config", **sizes), _text()


def whisper() -> Case:
    sizes = {"d_model": 256, "max_source_positions": 300, "vocab_size": WORDS}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 1024}
    sizes |= {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    model = _made("WhisperForConditionalGeneration", "WhisperConfig", **sizes)
    return model, {"input_features": torch.randn(2, 80, 600), "labels": _text(2, 32)["labels"]}


def vit() -> Case:
    model = _made(
        "ViTForImageClassification", "ViTConfig", num_labels=10, **_layers(192, 6, 3, 768)
    )
    return model, _images(2, 224)


def resnet() -> Case:
    sizes = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model = _made("ResNetForImageClassification", "ResNetConfig", num_labels=10, **sizes)
    return model, _images(4, 128)


def mobilenet() -> Case:
    model = _made("MobileNetV2ForImageClassification", "MobileNetV2Config", num_labels=10)
    return model, _images(4, 128)


def convnext() -> Case:
    sizes = {"depths": [1, 1, 3, 1], "hidden_sizes": [64, 128, 256, 512]}
    model = _made("ConvNextForImageClassification", "ConvNextConfig", num_labels=10, **sizes)
    return model, _images(4, 128)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 3, 3, padding=1)
        self.down = nn.ModuleList([self.block(32, 32), self.block(32, 64), self.block(64, 128)])
        self.up = nn.ModuleList([self.block(192, 64), self.block(96, 32)])

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Dropout(0.1), convolution)

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        levels = [self.down[0](self.first(images + noise))]
        for block in self.down[1:]:
            levels.append(block(F.avg_pool2d(levels[-1], 2)))
        x = levels.pop()
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), levels.pop()], 1))
        return F.mse_loss(self.last(x), noise)


def unet() -> Case:
    return UNet(), {"images": torch.randn(4, 3, 64, 64), "noise": torch.randn(4, 3, 64, 64)}


class RecurrentModel(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU]) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(256, 256), nn.Linear(256, 256)
        self.layers = kind(256, 256, 2, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.head(self.layers(self.words(tokens[:, :-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def lstm() -> Case:
    return RecurrentModel(nn.LSTM), {"tokens": torch.randint(256, (16, 65))}


def gru() -> Case:
    return RecurrentModel(nn.GRU), {"tokens": torch.randint(256, (16, 65))}


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(10_000, 64, mode="sum") for _ in range(8))
        self.bottom = nn.Sequential(nn.Linear(13, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(64 + 81, 512), nn.ReLU(), nn.Linear(512, 1))

    def forward(self, numbers: Tensor, items: Tensor, clicks: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        found = [table(each) for table, each in zip(self.tables, items, strict=True)]
        features = torch.stack([dense, *(each.to(dense.dtype) for each in found)], 1)
        pairs = (features @ features.mT).flatten(1)
        logits = self.top(torch.cat([dense, pairs], 1)).squeeze(1)
        return F.binary_cross_entropy_with_logits(logits, clicks)


def recommender() -> Case:
    inputs = {"numbers": torch.randn(2048, 13), "items": torch.randint(10_000, (8, 2048, 4))}
    return Recommender(), inputs | {"clicks": torch.rand(2048).round()}


class GraphNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(128, 128) for _ in range(3))

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        for layer in self.layers:
            messages = layer(x).index_select(0, edges[0]) * weights
            x = F.relu(messages.new_zeros(x.shape).index_add_(0, edges[1], messages))
            x = F.dropout(x, 0.5, self.training)
        return F.cross_entropy(x, labels)


def graph_network() -> Case:
    inputs = {"x": torch.randn(8000, 128), "edges": torch.randint(8000, (2, 40_000))}
    inputs |= {"weights": torch.rand(40_000, 1) / 3, "labels": torch.randint(128, (8000,))}
    return GraphNetwork(), inputs


MODELS: dict[str, Callable[[], Case]] = {
    "GPT-2": gpt2,
    "Llama": llama,
    "Mixtral": mixtral,
    "BERT": bert,
    "T5": t5,
    "Whisper": whisper,
    "ViT": vit,
    "ResNet-18": resnet,
    "MobileNetV2": mobilenet,
    "ConvNeXt": convnext,
    "U-Net": unet,
    "LSTM": lstm,
    "GRU": gru,
    "Recommender": recommender,
    "Graph network": graph_network,
}
