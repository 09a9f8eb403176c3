"""The settings that size and shape a PFN."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from workbench.support.specs import Spec


class ModelConfig(Spec):
    attention: Literal["cross", "strict", "stationary"] = "stationary"
    """Where Q, K and V come from.

    cross: Q from the queries' stream, K from x, V from y; Q depends on y after the first layer.
    strict: Q and K from x in every layer, V from the context's own stream.
    stationary: strict, with logits that depend on x − x′ alone.
    """
    n_inputs: PositiveInt = 1
    d_model: PositiveInt = 64
    n_layers: PositiveInt = 6
    n_heads: PositiveInt = 8
    d_mlp: PositiveInt = 128
    mlp: Literal["gelu", "gated"] = "gated"
    y_encoder: Literal["linear", "mlp"] = "linear"
    output: Literal["gaussian", "bars"] = "gaussian"
    """`bars` is the paper's: y enters as sigmoid(0.75·z), and bars divide that unit interval."""
    n_bars: PositiveInt = 100
    frequency_scale: PositiveFloat = 6.0
    """In Hz: the top of the stationary encoder's bank, or the spread of the Fourier encoder's."""
    seed: NonNegativeInt = 0
    """Fixes the initial weights, and so the untrained twin."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.d_model % self.n_heads or self.d_model % 2 or self.d_model < 4:
            raise ValueError("d_model must be even, at least 4 and a multiple of n_heads")
        if self.attention == "stationary" and self.n_inputs != 1:
            raise ValueError("stationary attention takes one input; use strict or cross")
        return self

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_heads
