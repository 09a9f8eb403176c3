"""The hooked Prior-data Fitted Network."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from probes.seeding import seeded
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Setting
from workbench.core.memory import require_memory
from workbench.models.domain import (
    DEFAULT_DOMAIN,
    is_ordinary,
    prior_shares,
    require_near,
    with_prior,
)
from workbench.models.hooked import Hooked, Step
from workbench.models.inputs import (
    as_task_tensors,
    as_tensor,
    count_inputs,
    distinct_grids,
    location_and_scale,
    widened,
)
from workbench.models.pfn.block import BLOCKS, Block, Sources, SpectralBlock
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.crowding import Crowding, is_correction
from workbench.models.pfn.encoders import make_x_encoder, make_y_encoder
from workbench.models.pfn.heads import HEADS
from workbench.models.pfn.relevance import InputEncoder, InputStream, standardise_inputs
from workbench.models.pfn.resuming import Resumption
from workbench.models.pfn.spectral import BY_FREQUENCY, FrequencyStream, SpectrumEncoder
from workbench.models.pfn.weights import HeadWeights
from workbench.models.points import HookPoint, is_hooked
from workbench.models.sites import PATTERNS, HeadWiring, Resumed, RowKind
from workbench.tasks import Batch

_BY_INPUT = ("hook_inputs", "hook_relevance")
_AFFINITY = ("hook_q", "hook_k", *PATTERNS)
_SURELY_FITS = 10**7
"""Entries of one head's attention patterns, where each row counts for `_LEAST_ROW` or more."""
_LEAST_ROW = 1000


class HookedPFN(HeadWeights, Hooked):
    """Gaussian-process regression in one forward pass, with every activation named."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        if type(self) is HookedPFN and cfg.attention in ("series", "table"):
            raise InputError(f"{type(self).__name__} has no {cfg.attention} attention; use build.")
        self.cfg = cfg
        self.n_layers = cfg.n_layers
        self.n_heads = cfg.n_heads
        if not cfg.has_input_stream:  # which takes any number of inputs, in any units
            self.n_inputs = cfg.n_inputs
            self.domain = DEFAULT_DOMAIN
        self.is_stationary = cfg.attention in ("stationary", "spectral")
        with seeded(cfg.seed):
            self.x_encoder, self.y_encoder = self._make_encoders()
            layers = [BLOCKS[cfg.attention](cfg, layer) for layer in range(cfg.n_layers)]
            self.head = HEADS[cfg.output](cfg)
            self.input_encoder = InputEncoder(cfg) if cfg.attention == "relevance" else None
            self.spectrum_encoder = SpectrumEncoder(cfg) if cfg.attention == "spectral" else None
        self.hook_q = HookPoint()  # [batch, n_query, d_model]: φx(x_query)
        self.hook_k = HookPoint()  # [batch, n_context, d_model]: φx(x)
        self.hook_v = HookPoint()  # [batch, n_context, d_model]: φy(y)
        self.blocks = nn.ModuleList(layers)
        last = f"blocks.{cfg.n_layers - 1}"
        self.aliases = {"q": "hook_q", "k": "hook_k", "v": "hook_v", "h": f"{last}.hook_h"}
        if cfg.has_spectrum:
            self.aliases["spectrum"] = f"{last}.hook_spectrum"
        self.setup()
        self._affinity_hooks = self._points_ending(_AFFINITY)

    def _make_encoders(self) -> tuple[nn.Module, nn.Module]:
        return make_x_encoder(self.cfg), make_y_encoder(self.cfg)

    def _points_ending(self, endings: tuple[str, ...]) -> list[nn.Module]:
        return [point for name, point in self.hook_dict.items() if name.endswith(endings)]

    @property
    def device(self) -> torch.device:
        return self.head.linear.weight.device

    @property
    def frequencies(self) -> Array:
        """In Hz, [n_frequencies]: what each row of the frequency stream stands for."""
        if not self.cfg.has_spectrum:
            return super().frequencies
        return np.array(self.cfg.frequencies)

    def takes(self, n_inputs: int) -> bool:
        return self.cfg.takes(n_inputs)

    def untrained_twin(self) -> "HookedPFN":
        """This network as it was before its first training step."""
        return self._alike(type(self)(self.cfg))

    def replicas(self, count: int) -> Sequence[Hooked]:
        with self.lock:
            if count < 2 or self.is_edited or self.device.type != "cpu":
                return [self]
            return [copy.deepcopy(self) for _ in range(count)]

    def _alike(self, other: "HookedPFN") -> "HookedPFN":
        other.domain = self.domain
        return other.to(self.head.linear.weight).eval().requires_grad_(False)

    def first_layers(self, count: int) -> "HookedPFN":
        """A copy that stops early. Its H at each layer is the same; its prediction is not."""
        if not 1 <= count <= self.cfg.n_layers:
            raise InputError(
                f"The model has {self.cfg.n_layers} layers, so it cannot keep {count}."
            )
        short = type(self)(self.cfg.replace(n_layers=count))
        weights = self.state_dict()
        if self.corrections():
            short.add_corrections()
        short.load_state_dict({name: weights[name] for name in short.state_dict()})
        return self._alike(short)

    def corrections(self) -> dict[str, Tensor]:
        """The weights, if any, that spectral attention uses on crowded x alone."""
        return {name: value for name, value in self.named_parameters() if is_correction(name)}

    def add_corrections(self) -> None:
        """Give spectral attention corrections for crowded x, which start at zero."""
        with seeded(self.cfg.seed):
            for block in self.blocks:
                cast(SpectralBlock, block).add_corrections(self.cfg)
        self.to(self.head.linear.weight)

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        n_inputs = self.n_inputs or count_inputs(x, y, at_most=self.cfg.n_inputs)
        return as_task_tensors(x, y, x_query, n_inputs, self.device)

    def forward(self, x: Any, y: Any, x_query: Any) -> Tensor:
        """The head's raw output, [batch, n_query, n_outputs]; y is standardised inside."""
        x, y, x_query = self.task_tensors(x, y, x_query)
        if self.domain:
            require_near(x, x_query, self.domain, self.is_stationary)
        self._require_room(x, x_query)
        q, k, places = self._encode_x(x, x_query)
        v = self._encode_y(y)
        sources = Sources(q, k, places, v, self._first_side_stream(x, x_query, k, v))
        resid = BLOCKS[self.cfg.attention].first_stream(sources)
        for block in self.blocks:
            resid = block(resid, sources)
        return self.head(resid)

    def run_batch(self, batch: Batch) -> Tensor:
        """The pass that training takes, with whatever the prior tells a model beside the data."""
        return self(batch.x, batch.y, batch.x_query)

    def _numbers_at_each_point(self, name: str, n_context: int) -> int:
        """About how many the activation at this hook has."""
        cfg = self.cfg
        if name.endswith(BY_FREQUENCY + _BY_INPUT):
            return 0
        if name.endswith(PATTERNS):
            return cfg.n_heads * n_context
        if name.endswith(("attn.hook_q", "attn.hook_k")) and cfg.has_spectrum:
            return cfg.n_heads * 2 * len(cfg.frequencies)
        if name.endswith(("attn.hook_q", "attn.hook_k", "hook_result")):
            return cfg.n_heads * cfg.d_model
        return cfg.d_mlp if name.endswith("hook_post") else cfg.d_model

    def _require_room(self, x: Tensor, x_query: Tensor) -> None:
        """A cache keeps every hooked activation, of every layer, until the pass ends."""
        batch, n_context = x.shape[:2]
        n_points = n_context + x_query.shape[1]
        if batch * n_points * max(n_context, _LEAST_ROW) < _SURELY_FITS:
            return
        if self.cfg.attention == "stationary":  # the one rule that forms its patterns unasked
            n_patterns = self.n_heads * len(distinct_grids(x, x_query)[0])
            what = f"Attention over {n_context:,} context points"
            advice = "Use fewer points, or dva-spectral."
            require_memory(4 * n_patterns * n_points * n_context, what, advice)
        hooked = [name for name, point in self.hook_dict.items() if is_hooked(point)]
        numbers = sum(self._numbers_at_each_point(name, n_context) for name in hooked)
        require_memory(
            4 * batch * n_points * numbers,
            f"The activations at {len(hooked)} hook(s), for {batch * n_points:,} points,",
            Message("Keep only those that you need, as with ", Setting("names_filter", "h"), "."),
        )

    def _encode_x(self, x: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """φx of the queries, of the context, and of both. Unless hooked, no work is repeated."""
        like = self.head.linear.weight
        if self.cfg.attention == "relevance":
            x, x_query = standardise_inputs(x, x_query)
        elif not is_hooked(*self._affinity_hooks):
            x, x_query = distinct_grids(x, x_query)
            if not (x.requires_grad or x_query.requires_grad) and x.equal(x_query):
                k = self.x_encoder(x.to(like))
                return k, k, torch.cat([k, k], dim=1)
        places = self.x_encoder(torch.cat([x, x_query], dim=1).to(like))
        k, q = places[:, : x.shape[1]], places[:, x.shape[1] :]
        if is_hooked(self.hook_k, self.hook_q):
            k, q = self.hook_k(k), self.hook_q(q)
            places = torch.cat([k, q], dim=1)
        return q, k, places

    def _encode_y(self, y: Tensor) -> Tensor:
        location, scale = location_and_scale(y)
        z = ((y - location) / scale).to(self.head.linear.weight)
        return self.hook_v(self.y_encoder(self.head.encode(z)[..., None]))

    def _first_side_stream(
        self, x: Tensor, x_query: Tensor, k: Tensor, v: Tensor
    ) -> InputStream | FrequencyStream | None:
        if self.input_encoder:
            return self.input_encoder(k)
        if self.spectrum_encoder:
            context, queries = (points[:: len(v) // len(k), :, 0] for points in (x, x_query))
            crowding = Crowding.of(context, queries, self.domain or DEFAULT_DOMAIN, like=v)
            return self.spectrum_encoder(len(v), v.shape[1], crowding)
        return None

    def unembed(self, h: Tensor) -> Tensor:
        return self.head(h)

    def steps(self, layer: int) -> Sequence[Step]:
        return "attn_out", "mlp_out"

    def head_wiring(self, layer: int) -> HeadWiring | None:
        return cast(Block, self.blocks[layer]).wiring()

    def resumable(
        self, x: Any, y: Any, x_query: Any, clean: Mapping[str, Tensor] | None = None
    ) -> Resumed | None:
        with self.lock:
            # A user's hook must see every pass whole.
            resumed = None if self.is_edited else Resumption(self, (x, y, x_query))
        return resumed if resumed and resumed.is_faithful() else None

    def output_readout(self, out: Tensor) -> Tensor:
        """The predictive mean of standardised y: the scale is not the network's doing."""
        return self.head.moments(out)[0]

    def ignores_y(self, name: str) -> bool:
        rule = self.cfg.attention
        if not name.endswith(_AFFINITY + _BY_INPUT):
            return False
        is_encoders = name.startswith("hook_")
        if is_encoders or rule in ("strict", "stationary"):
            return True
        if rule in ("cross", "spectral", "series") and name.endswith("hook_k"):
            return True
        # In these rules, y reaches the affinities only through the layers before.
        return rule in ("cross", "relevance") and name.startswith("blocks.0.")

    def rows(self, name: str) -> RowKind:
        name = self.hook_name(name).removesuffix("_grad")
        if name.endswith(BY_FREQUENCY):
            return "frequencies"
        if name.endswith(_BY_INPUT):
            return "inputs"
        if name.endswith(("hook_k", "hook_v")):
            return "context"
        if name == "hook_q" or name.endswith("hook_h") or self.cfg.attention == "cross":
            return "queries"
        is_in_last_layer = name.startswith(f"blocks.{self.n_layers - 1}.")
        if is_in_last_layer and not name.endswith("hook_resid_pre"):  # it drops the context
            return "queries"
        return "points"

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        """Far from its context a network repeats itself, so the prior takes over there."""
        if not self.domain or is_ordinary(x, x_query, self.domain):
            return super()._predicted(x, y, x_query)
        shares = prior_shares(x, x_query, self.domain, self.is_stationary)
        within_reach = x_query.where(shares[..., None] < 1, x[:, :1])
        mean, std = super()._predicted(x, y, within_reach)
        return with_prior(mean, std, y, shares)

    def _units(self, y: Any) -> tuple[Tensor, Tensor]:
        return location_and_scale(torch.atleast_2d(as_tensor(y, "y", self.device)))

    def moments(self, out: Tensor, y: Any) -> tuple[Tensor, Tensor]:
        """Predictive mean and standard deviation in the units of the context `y`."""
        location, scale = self._units(y)
        mean, std = self.head.moments(out)
        return location + scale * widened(mean), scale * widened(std)

    def spread(self, out: Tensor) -> Tensor:
        """The predictive deviation of standardised y, by which training may weigh each query."""
        return self.head.moments(out)[1]

    def nll(self, out: Tensor, y: Any, y_query: Any) -> Tensor:
        """−log p(y_query), [batch, n_query], in the units of the context `y`."""
        location, scale = self._units(y)
        z = (as_tensor(y_query, "y_query", self.device) - location) / scale
        return self.head.nll(out, z.to(out)) + scale.log().to(out)
