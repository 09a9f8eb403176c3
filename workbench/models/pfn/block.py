"""One layer: attention, then the backbone. Each attention rule wires Q, K and V its own way."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.models.pfn.attention import Attention, StationaryAttention
from workbench.models.pfn.backbones import MLP, AlongRows
from workbench.models.pfn.config import ModelConfig, Rule
from workbench.models.pfn.crowding import Correction, stream_correction
from workbench.models.pfn.relevance import InputRows, RelevanceAttention
from workbench.models.pfn.series_attention import SeriesAttention
from workbench.models.pfn.spectral import FrequencyStream, SpectralAttention
from workbench.models.pfn.table_attention import ClassMLP, SolvedAttention, VotingAttention
from workbench.models.points import HookPoint, is_hooked
from workbench.models.sites import HeadInput, HeadWiring


@dataclass(frozen=True)
class Sources:
    """What every layer may read beside the residual stream.

    q, k and places may have one row for each run of tasks that share a grid.
    """

    q: Tensor
    """φx(x_query)"""
    k: Tensor
    """φx(x)"""
    places: Tensor
    """k, then q."""
    v: Tensor
    """φy(y)"""
    side_stream: InputRows | FrequencyStream | None


class Block(nn.Module):
    """`pos` is the context's rows, where this layer updates them, followed by the queries'."""

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__()
        self.is_last = layer == cfg.n_layers - 1
        self.ln1: nn.Module = nn.LayerNorm(cfg.d_model)
        self.attn = self._make_attention(cfg, layer)
        self.ln2 = nn.LayerNorm(cfg.d_model)
        self.mlp = MLP(cfg) if cfg.backbone == "transformer" else AlongRows(cfg)
        self.hook_resid_pre = HookPoint()  # [batch, pos, d_model], before any row is dropped
        self.hook_attn_out = HookPoint()  # [batch, pos, d_model]
        self.hook_resid_mid = HookPoint()  # [batch, pos, d_model]
        self.hook_mlp_out = HookPoint()  # [batch, pos, d_model]
        self.hook_resid_post = HookPoint()  # [batch, pos, d_model]
        self.hook_h = HookPoint()  # [batch, n_query, d_model]: the queries' rows of resid_post

    def _make_attention(self, cfg: ModelConfig, layer: int) -> Attention | SpectralAttention:
        return Attention(cfg)

    @staticmethod
    def first_stream(sources: Sources) -> Tensor:
        """The residual stream before any layer: φy(y) at the context, and zero at the queries."""
        return nn.functional.pad(sources.v, (0, 0, 0, sources.q.shape[1]))

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        raise NotImplementedError

    def _head_inputs(self) -> list[HeadInput]:
        """Every way in which y reaches the heads."""
        return [self._reading("v", self.attn.value)]

    def _reading(self, site: str, linear: nn.Linear) -> HeadInput:
        n_heads = self.attn.n_heads
        weight = rearrange(linear.weight, "(head d_head) d -> head d d_head", head=n_heads)
        bias = linear.bias.view(n_heads, 1, -1)

        def project(streams: Tensor) -> Tensor:
            by_head = torch.baddbmm(bias, self.ln1(streams).flatten(1, 2), weight)
            return rearrange(by_head, "head (b pos) d -> b pos head d", b=streams.shape[1])

        return HeadInput(site, project)

    def wiring(self) -> HeadWiring | None:
        has_spectrum = isinstance(self.attn, SpectralAttention)
        return HeadWiring(self._head_inputs(), self.attn.W_O.detach(), has_spectrum)

    def _readers(self, sources: Sources) -> Tensor:
        """φx of the rows that this layer updates."""
        return sources.q if self.is_last else sources.places

    def _values(self, resid: Tensor, sources: Sources) -> Tensor:
        return self.ln1(resid[:, : sources.k.shape[1]])

    def feed_forward(self, resid_mid: Tensor, sources: Sources) -> Tensor:
        return self.mlp(self.ln2(resid_mid), sources.q.shape[1])

    def forward(self, resid: Tensor, sources: Sources) -> Tensor:
        n_query = sources.q.shape[1]
        resid_pre = self.hook_resid_pre(resid)
        attn_out = self.hook_attn_out(self._attend(resid_pre, sources))
        if self.is_last:  # no later layer would read the context's rows
            resid_pre = resid_pre[:, -n_query:]
        resid_mid = self.hook_resid_mid(resid_pre + attn_out)
        mlp_out = self.hook_mlp_out(self.feed_forward(resid_mid, sources))
        resid_post = self.hook_resid_post(resid_mid + mlp_out)
        return self._through_hook_h(resid_post, n_query)

    def _through_hook_h(self, resid_post: Tensor, n_query: int) -> Tensor:
        if not is_hooked(self.hook_h):
            return resid_post
        context, h = resid_post.split([resid_post.shape[1] - n_query, n_query], dim=1)
        edited = self.hook_h(h)
        if edited is h and not h.requires_grad:  # only read, or edited in place
            return resid_post
        return torch.cat([context, edited], dim=1)


def _for_each_task(rows: Tensor, sources: Sources) -> Tensor:
    """Undoes the sharing of a grid."""
    tasks_per_grid = len(sources.v) // len(rows)
    return rows if tasks_per_grid == 1 else rows.repeat_interleave(tasks_per_grid, dim=0)


class CrossBlock(Block):
    """The queries' stream attends to φx(x), and reads φy(y)."""

    attn: Attention

    @staticmethod
    def first_stream(sources: Sources) -> Tensor:
        return _for_each_task(sources.q, sources)

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        return self.attn(self.ln1(resid), _for_each_task(sources.k, sources), sources.v)

    def _head_inputs(self) -> list[HeadInput]:
        return [self._reading("q", self.attn.query), HeadInput("v", origin="input")]


class VanillaBlock(Block):
    """Q, K and V all come from one stream, which starts as φx(x) + φy(y)."""

    attn: Attention

    @staticmethod
    def first_stream(sources: Sources) -> Tensor:
        return _for_each_task(sources.places, sources) + Block.first_stream(sources)

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        joint = self.ln1(resid)
        context, queries = joint.tensor_split([sources.k.shape[1]], dim=1)
        return self.attn(queries if self.is_last else joint, context, context)

    def _head_inputs(self) -> list[HeadInput]:
        linears = {"q": self.attn.query, "k": self.attn.key, "v": self.attn.value}
        return [self._reading(site, linear) for site, linear in linears.items()]


class StrictBlock(Block):
    """Q and K come from x alone, and V from the context's own stream."""

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        values = self._values(resid, sources)
        are_queries_the_context = sources.q is sources.k
        is_watched = is_hooked(self.attn.hook_z, self.attn.hook_result)
        if are_queries_the_context and not self.is_last and not is_watched:
            return self.attn(sources.k, sources.k, values).repeat(1, 2, 1)
        return self.attn(self._readers(sources), sources.k, values)


class StationaryBlock(StrictBlock):
    def _make_attention(self, cfg: ModelConfig, layer: int) -> Attention:
        return StationaryAttention(cfg)


class RelevanceBlock(Block):
    """Strict, with each input scaled by a relevance that the input stream sets."""

    def _make_attention(self, cfg: ModelConfig, layer: int) -> Attention:
        return RelevanceAttention(cfg, self.is_last)

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        values = self._values(resid, sources)
        return self.attn(self._readers(sources), sources.k, values, sources.side_stream)

    def wiring(self) -> None:
        """The input stream reads the residual stream past the heads."""


class SpectralBlock(Block):
    """Strict, with each frequency scaled by a gain that the frequency stream sets."""

    attn: SpectralAttention

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__(cfg, layer)
        self.ln1 = nn.Identity()  # a norm would hide how much is left to explain
        self.hook_spectrum = HookPoint()  # [batch, n_frequencies, d_spectrum], before the gains
        self.crowding: Correction | None = None

    def add_corrections(self, cfg: ModelConfig) -> None:
        self.attn.crowding = Correction(0, cfg.n_heads)
        self.crowding = Correction(cfg.d_model, cfg.d_model)

    def _make_attention(self, cfg: ModelConfig, layer: int) -> SpectralAttention:
        return SpectralAttention(cfg, layer)

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        values = self._values(resid, sources)
        readers = self._readers(sources)
        return self.attn(readers, sources.k, values, sources.side_stream, self.hook_spectrum)

    def _head_inputs(self) -> list[HeadInput]:
        return [*super()._head_inputs(), HeadInput("gain", origin="spectrum")]

    def feed_forward(self, resid_mid: Tensor, sources: Sources) -> Tensor:
        assert isinstance(sources.side_stream, FrequencyStream)
        crowding = sources.side_stream.crowding
        normed = self.ln2(resid_mid)
        mlp_out = self.mlp(normed, sources.q.shape[1])
        if crowding is None or self.crowding is None:
            return mlp_out
        return mlp_out + stream_correction(crowding, self.crowding, normed)


class SeriesBlock(SpectralBlock):
    def _make_attention(self, cfg: ModelConfig, layer: int) -> SeriesAttention:
        return SeriesAttention(cfg, layer)


class TableBlock(RelevanceBlock):
    """Layers 1, 4, 7 and so on vote, and the others solve."""

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__(cfg, layer)
        if isinstance(self.attn, SolvedAttention):
            self.ln1 = nn.Identity()  # a norm would bend what is read of y
        self.mlp = ClassMLP(cfg)

    def _make_attention(self, cfg: ModelConfig, layer: int) -> Attention:
        return VotingAttention(cfg) if layer % 3 == 1 else SolvedAttention(cfg)

    def _attend(self, resid: Tensor, sources: Sources) -> Tensor:
        values, n_readers = self._values(resid, sources), self._readers(sources).shape[1]
        return self.attn(sources.places, n_readers, values, sources.side_stream)


BLOCKS: dict[Rule, type[Block]] = {
    "cross": CrossBlock,
    "strict": StrictBlock,
    "stationary": StationaryBlock,
    "relevance": RelevanceBlock,
    "spectral": SpectralBlock,
    "series": SeriesBlock,
    "table": TableBlock,
    "vanilla": VanillaBlock,
}
