"""Our network's wiring, as `workbench.models.sites` asks for it."""

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.models.pfn.block import Block
from workbench.models.pfn.config import ModelConfig
from workbench.models.sites import HeadInput, HeadWiring


def _reading(site: str, norm: nn.Module, linear: nn.Linear, n_heads: int) -> HeadInput:
    weight = rearrange(linear.weight, "(head d_head) d -> head d d_head", head=n_heads)
    bias = linear.bias.view(n_heads, 1, -1)

    def project(streams: Tensor) -> Tensor:
        by_head = torch.baddbmm(bias, norm(streams).flatten(1, 2), weight)
        return rearrange(by_head, "head (b pos) d -> b pos head d", b=streams.shape[1])

    return HeadInput(site, project)


def wiring_of(block: Block, cfg: ModelConfig) -> HeadWiring | None:
    if cfg.attention == "relevance":  # its input stream reads the residual stream past the heads
        return None

    def reading(site: str, name: str) -> HeadInput:
        return _reading(site, block.ln1, getattr(block.attn, name), cfg.n_heads)

    if cfg.attention == "cross":
        inputs = [reading("q", "query"), HeadInput("v", origin="input")]
    elif cfg.attention == "vanilla":
        inputs = [reading("q", "query"), reading("k", "key"), reading("v", "value")]
    elif cfg.has_spectrum:
        inputs = [reading("v", "value"), HeadInput("gain", origin="spectrum")]
    else:
        inputs = [reading("v", "value")]
    return HeadWiring(inputs, block.attn.W_O.detach(), cfg.has_spectrum)
