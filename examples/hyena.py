"""Trains a small Hyena-style language model on packed batches, and generates with streams.

Each sequence is a random phrase, repeated. Nothing can predict the phrase's first time round, so a
loss there under that of chance would show that the model sees its future.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import halfwave

SYMBOLS = 16
PHRASE = 24
LONGEST = 600
WIDTH = 32


class HyenaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.taps = nn.Parameter(0.02 * torch.randn(WIDTH, LONGEST))
        self.mix = nn.Linear(WIDTH, WIDTH)

    def kernel(self) -> Tensor:
        return self.taps * torch.linspace(0, -6, LONGEST, device=self.taps.device).exp()

    def forward(self, hidden: Tensor, convolve: Callable[..., Tensor]) -> Tensor:
        # Views of [batch, length, channels].
        value, pregate, postgate = self.project(self.norm(hidden)).mT.chunk(3, 1)
        mixed = convolve(value, pregate=pregate.sigmoid(), postgate=postgate.sigmoid())
        change: Tensor = self.mix(mixed.mT)
        return hidden + change


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(SYMBOLS, WIDTH)
        self.first, self.second = HyenaBlock(), HyenaBlock()
        self.blocks = self.first, self.second
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS))

    def forward(self, tokens: Tensor, cu_seqlens: Tensor | None = None) -> Tensor:
        whole = partial(halfwave.long_conv, cu_seqlens=cu_seqlens)
        return self.logits(tokens, [partial(whole, kernel=each.kernel()) for each in self.blocks])

    def logits(self, tokens: Tensor, convolutions: Sequence[Callable[..., Tensor]]) -> Tensor:
        hidden = self.embed(tokens)
        for block, convolve in zip(self.blocks, convolutions, strict=True):
            hidden = block(hidden, convolve)
        logits: Tensor = self.head(hidden)
        return logits

    @torch.no_grad()
    def generate(self, prompt: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The prompt with `count` more tokens, and the logits that chose those."""

        def step(stream: nn.Module, value: Tensor, pregate: Tensor, postgate: Tensor) -> Tensor:
            mixed: Tensor = stream(pregate * value)
            return postgate * mixed

        streams = [
            partial(step, halfwave.nn.StreamingConv1d(each.kernel())) for each in self.blocks
        ]
        tokens, logits = [prompt], []
        for _ in range(count):
            logits.append(self.logits(tokens[-1], streams)[:, -1:])
            tokens.append(logits[-1].argmax(-1))
        return torch.cat(tokens, 1), torch.cat(logits, 1)


def packed_batch(device: str, sequences: int = 12) -> tuple[Tensor, ...]:
    """Tokens as [1, length], the next ones, whether those can be predicted, and the offsets."""
    lengths = (2 * PHRASE * (LONGEST / 2 / PHRASE) ** torch.rand(sequences)).int()
    places = torch.cat([torch.arange(length) for length in lengths])
    phrases = torch.randint(SYMBOLS, (sequences, PHRASE)).repeat_interleave(lengths, 0)
    tokens, targets = (phrases.gather(1, (places[:, None] + ahead) % PHRASE).T for ahead in (0, 1))
    batch = tokens, targets[0], places >= PHRASE - 1, F.pad(lengths.cumsum(0), [1, 0])
    return tuple(each.to(device) for each in batch)


@dataclass
class Outcome:
    model: Model
    first_loss: float  # On the phrases' first time round.
    later_loss: float
    tokens: Tensor
    logits: Tensor


def train(device: str, steps: int) -> tuple[Model, float, float]:
    """The model, and its losses on new phrases and on their repeats."""
    model = Model().to(device)

    def losses(sequences: int) -> tuple[Tensor, Tensor]:
        tokens, targets, repeated, cu_seqlens = packed_batch(device, sequences)
        each = F.cross_entropy(model(tokens, cu_seqlens)[0], targets, reduction="none")
        return each[~repeated].mean(), each[repeated].mean()

    optimizer = torch.optim.AdamW(model.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.autograd.backward(losses(12))
        optimizer.step()
    with torch.no_grad():
        first, later = map(float, losses(200))
    return model, first, later


def main(arguments: list[str] | None = None) -> Outcome:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    model, first, later = train(options.device, options.steps)
    print(f"Loss on a new phrase: {first:.3f}, where chance has {math.log(SYMBOLS):.3f}")
    print(f"Loss on its repeats: {later:.3f}")

    prompt = torch.randint(SYMBOLS, (2, PHRASE), device=options.device)
    tokens, logits = model.generate(prompt, LONGEST - PHRASE)
    print("Prompt:   ", *prompt[0].tolist())
    print("Generated:", *tokens[0, PHRASE : 2 * PHRASE].tolist())
    return Outcome(model, first, later, tokens, logits)


if __name__ == "__main__":
    main()
