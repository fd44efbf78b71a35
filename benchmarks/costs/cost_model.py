"""Estimates of an update's arithmetic: python benchmarks/costs/cost_model.py

docs/speed.md has the formula.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """A transformer. One without an encoder reads the prompt with its decoder."""

    width: int
    feed_forward: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    vocabulary: int
    feed_forward_matrices: int = 2

    @property
    def layer(self):
        return 4 * self.width**2 + self.feed_forward_matrices * self.width * self.feed_forward

    @property
    def weights(self):
        across = 4 * self.width**2 * self.decoder_layers * bool(self.encoder_layers)
        return (
            (self.encoder_layers + self.decoder_layers) * self.layer + across + self.vocabulary * self.width
        )

    def forward_flops(self, prompt, answer):
        """Of one row's matrix products, without padding. Training takes three times as many."""

        def stack(layers, tokens):
            return layers * tokens * (self.layer + 2 * tokens * self.width)

        products = answer * self.vocabulary * self.width
        if not self.encoder_layers:
            return 2 * (products + stack(self.decoder_layers, prompt + answer))
        across = 2 * (prompt + answer) * self.width**2 + 2 * prompt * answer * self.width
        products += stack(self.encoder_layers, prompt) + stack(self.decoder_layers, answer)
        return 2 * (products + self.decoder_layers * across)


T5_SMALL = Shape(512, 2048, 6, 6, 8, 32128)
BART_BASE = Shape(768, 3072, 6, 6, 12, 50265)
SEVEN_BILLION = Shape(4096, 11008, 0, 32, 32, 32000, feed_forward_matrices=3)


def run_flops(shape, prompt, answer, episodes, epochs, trained, answered):
    """`trained` rows in each epoch, and `answered` ones an episode, those of evaluations included."""
    return episodes * (3 * epochs * trained + answered) * shape.forward_flops(prompt, answer)


def main():
    paper = {"prompt": 360, "answer": 6, "episodes": 100, "epochs": 20, "trained": 30 + 32, "answered": 400}
    for name, shape, ranks, tflops in [
        ("BART-base, fp32, one GPU", BART_BASE, 1, 12),
        ("BART-base, bf16, one GPU", BART_BASE, 1, 50),
        ("7B, bf16, eight GPUs", SEVEN_BILLION, 8, 100),
    ]:
        flops = run_flops(shape, **paper)
        hours = flops / (ranks * tflops * 1e12) / 3600
        print(f"{name}: {flops / 1e15:.0f} PFLOP, {hours:.1f} h at {tflops} TFLOPS each")


if __name__ == "__main__":
    main()
