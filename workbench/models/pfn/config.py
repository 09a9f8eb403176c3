"""The settings that size and shape a PFN."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from workbench.core.specs import Spec

Rule = Literal[
    "cross", "strict", "stationary", "relevance", "spectral", "series", "table", "vanilla"
]
MAX_FREQUENCIES = 2048
_PROJECTED = ("cross", "strict", "vanilla")  # the rules that have matrices for Q and K
_GRID_TO_18_HZ = ((3.3, 0.1), (5.4, 0.15), (18.0, 0.3))


class ModelConfig(Spec):
    """A PFN's network."""

    attention: Rule = "stationary"
    """Where Q, K and V come from.

    - cross: Q from the queries' stream, K from x, V from y; Q depends on y after the first layer.
    - strict: Q and K from x in every layer, V from the context's own stream.
    - stationary: strict, with logits that depend on x − x′ alone.
    - relevance: Q and K are x itself, each input scaled by a relevance that earlier layers infer.
    - spectral: Q and K are Fourier features of x, weighed by gains that a frequency stream infers.
    - series: spectral, for forecasts. Keys favour recent points, and rows may be told a calendar.
    - table: relevance, with layers that solve for their pattern. It takes gaps, and classes.
    - vanilla: not decoupled; Q, K and V all come from one stream that starts as φx(x) + φy(y).
    """
    weighting: Literal["softmax", "linear"] = "softmax"
    """`linear` weighs by (elu(q) + 1)·(elu(k) + 1), normalised over the context."""
    backbone: Literal["transformer", "cnn", "rnn", "lstm"] = "transformer"
    """What follows attention in each layer: an MLP, or a pass along the context's rows."""
    n_inputs: PositiveInt = 1
    """With relevance or table attention, the most inputs: the same weights serve any fewer."""
    d_model: PositiveInt = 64
    n_layers: PositiveInt = 6
    n_heads: PositiveInt = 8
    d_mlp: PositiveInt = 128
    d_affinity: PositiveInt | None = None
    """The width of φx, Q and K in strict attention, if not `d_model`."""
    x_encoder: Literal["fourier", "linear", "mlp"] = "fourier"
    """Stationary, relevance and spectral attention bring their own."""
    mlp: Literal["gelu", "gated"] = "gated"
    y_encoder: Literal["linear", "mlp"] = "linear"
    output: Literal["gaussian", "bars", "skewed"] = "gaussian"
    """`bars` is the paper's: y enters as sigmoid(0.75·z), and bars divide that unit interval.

    `skewed` is Johnson's SU distribution, which may lean to one side and have heavy tails.
    """
    n_bars: PositiveInt = 100
    frequency_scale: PositiveFloat = 6.0
    """In Hz: the top of the stationary encoder's bank, or the spread of the Fourier encoder's."""
    frequency_grid: tuple[tuple[PositiveFloat, PositiveFloat], ...] = _GRID_TO_18_HZ
    """Spectral attention's rows, from 0 Hz: (up to this frequency, this far apart), in Hz."""
    d_spectrum: PositiveInt = 24
    """The width of the frequency stream."""
    gains: Literal["inferred", "fixed"] = "inferred"
    """`fixed` is a control: the frequency stream never reads y, so the gains cannot adapt."""
    qk_start: Literal["equal", "independent"] = "equal"
    """How the projections of Q and K start, in cross, strict and vanilla attention.

    `equal` makes attention local before any training. `independent` is torch's default.
    """
    periods: tuple[Annotated[float, Field(ge=2, allow_inf_nan=False)], ...] = ()
    """In steps: the calendar's likely periods, which series attention is told."""
    seed: NonNegativeInt = 0
    """Fixes the initial weights, and so the untrained twin."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.d_model % self.n_heads or self.d_model % 2 or self.d_model < 4:
            raise ValueError("d_model must be even, at least 4 and a multiple of n_heads")
        if self.attention in ("stationary", "spectral", "series") and self.n_inputs != 1:
            raise ValueError(f"{self.attention} attention takes one input; use strict or cross")
        if self.gains == "fixed" and self.attention != "spectral":
            raise ValueError("only spectral attention has gains to fix")
        self._check_frequency_grid()
        self._check_series()
        if self.weighting == "linear" and self.attention not in _PROJECTED:
            raise ValueError("linear weighting needs cross, strict or vanilla attention")
        if self.qk_start != "equal" and self.attention not in _PROJECTED:
            raise ValueError("qk_start needs cross, strict or vanilla attention")
        if self.backbone != "transformer" and self.attention == "cross":
            raise ValueError(f"cross attention has no stream at the context for a {self.backbone}")
        if self.d_affinity and (self.attention != "strict" or self.d_affinity % (2 * self.n_heads)):
            raise ValueError("d_affinity needs strict attention, and a multiple of 2·n_heads")
        return self

    def _check_series(self) -> None:
        if self.attention != "series":
            if self.periods:
                raise ValueError("only series attention is told periods")
        elif self.output != "skewed" or len(self.frequency_grid) > 1:
            raise ValueError(
                "series attention needs the skewed output, and one even frequency_grid"
            )

    def _check_frequency_grid(self) -> None:
        start, n_rows = 0.0, 0.0
        for top, step in self.frequency_grid:
            if top - start < step / 2:
                raise ValueError("each part of frequency_grid must end above the one before")
            n_rows += (top - start) / step
            start = top
        if not 1 <= n_rows <= MAX_FREQUENCIES:
            raise ValueError(f"frequency_grid must give 2 to {MAX_FREQUENCIES} frequencies")

    def takes(self, n_inputs: int) -> bool:
        if self.has_input_stream:
            return n_inputs <= self.n_inputs
        return n_inputs == self.n_inputs

    @property
    def has_input_stream(self) -> bool:
        return self.attention in ("relevance", "table")

    @property
    def has_spectrum(self) -> bool:
        return self.attention in ("spectral", "series")

    @property
    def frequencies(self) -> tuple[float, ...]:
        """In Hz, one for each row of the frequency stream."""
        rows = [0.0]
        for top, step in self.frequency_grid:
            start = rows[-1]
            count = round((top - start) / step)
            rows += [round(start + step * index, 9) for index in range(1, count + 1)]
        return tuple(rows)

    @property
    def d_x(self) -> int:
        return self.d_affinity or self.d_model

    @property
    def d_head(self) -> int:
        return 1 if self.has_spectrum else self.d_model // self.n_heads
