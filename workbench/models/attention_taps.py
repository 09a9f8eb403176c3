"""Hook points inside somebody else's attention.

Torch's fused attention never forms its pattern. While a head is hooked, a torch function mode
catches the call, and the same attention is computed step by step instead.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode, redispatch_function

from workbench.core.errors import MissingPart
from workbench.models.points import HookPoint, is_hooked
from workbench.models.taps import Layout, Sizes, Tap, through


@dataclass(frozen=True)
class AttentionCall:
    """What `scaled_dot_product_attention` was given; q, k and v are [fold, head, pos, d]."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None = None
    is_causal: bool = False
    scale: float | None = None

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        scores = q @ k.mT * (q.shape[-1] ** -0.5 if self.scale is None else self.scale)
        mask = self.mask
        if self.is_causal:
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
        if mask is None:
            return scores
        return scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask


def as_call(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> AttentionCall:
    """From the arguments of `scaled_dot_product_attention`."""

    def by_head(tensor: Tensor) -> Tensor:
        return tensor.unsqueeze(1) if tensor.ndim == 3 else tensor.flatten(0, -4)

    if attn_mask is not None and query.ndim != 4:
        attn_mask = by_head(attn_mask.expand(*query.shape[:-1], key.shape[-2]))
    q, k, v = by_head(query), by_head(key), by_head(value)
    if k.shape[1] != q.shape[1]:  # heads that share their keys and values
        k, v = (shared.repeat_interleave(q.shape[1] // shared.shape[1], dim=1) for shared in (k, v))
    return AttentionCall(q, k, v, attn_mask, is_causal, scale)


class CatchAttention(TorchFunctionMode):
    """`replace` sees each fused attention, and returns the heads' output or None to let it run."""

    def __init__(self, replace: Callable[[AttentionCall], Tensor | None]) -> None:
        super().__init__()
        self.replace = replace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.multi_head_attention_forward:
            return self._inside_multihead(func, types, args, kwargs)
        if func is F.scaled_dot_product_attention:
            z = self.replace(as_call(*args, **kwargs))
            if z is not None:
                query = args[0] if args else kwargs["query"]
                return z.reshape(*query.shape[:-1], -1)
        return func(*args, **kwargs)

    def _inside_multihead(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """`nn.MultiheadAttention` uses the fused attention only when it returns no weights."""
        weights = func(*args, **kwargs)[1] if kwargs.get("need_weights", True) else None
        with self:
            output, _ = redispatch_function(func, types, args, kwargs | {"need_weights": False})
        return output, weights

    def during(self, submodule: nn.Module, undo: ExitStack) -> None:
        """Be active whenever `submodule` runs, until `undo` closes."""
        active = undo.enter_context(ExitStack())

        def enter(*_: Any) -> None:
            active.enter_context(self)

        undo.callback(submodule.register_forward_pre_hook(enter).remove)
        leave = submodule.register_forward_hook(lambda *_: active.close(), prepend=True)
        undo.callback(leave.remove)


@dataclass
class Heads:
    """The hook points of one attention.

    `fold` is the einops pattern of the leading axis, and `along` names the axis that is attended
    over: "pos" for points, and "cell" for the cells of one row of a table.
    """

    q: HookPoint
    k: HookPoint
    v: HookPoint
    attn_scores: HookPoint
    pattern: HookPoint
    z: HookPoint
    fold: str = "batch"
    along: str = "pos"

    @property
    def points(self) -> list[HookPoint]:
        return [self.q, self.k, self.v, self.attn_scores, self.pattern, self.z]

    @property
    def _cell(self) -> str:
        return "" if self.fold == "batch" else "cell"

    def vectors(self, point: HookPoint, tensor: Tensor, sizes: Sizes) -> Tensor:
        layout = Layout(f"{self.fold} head {self.along} d", f"batch pos head {self._cell} d")
        return through(point, layout, tensor, sizes)

    def weights(self, scores: Tensor, sizes: Sizes) -> Tensor:
        layout = Layout(f"{self.fold} head {self.along} key", f"batch head {self._cell} pos key")
        scores = through(self.attn_scores, layout, scores, sizes)
        is_silenced = scores.isneginf().all(-1, keepdim=True)  # fused attention gives such a row 0
        pattern = scores.masked_fill(is_silenced, 0).softmax(-1).masked_fill(is_silenced, 0)
        return through(self.pattern, layout, pattern, sizes)

    def attend(self, call: AttentionCall, sizes: Sizes) -> Tensor:
        """Each head's output, [fold, head, pos, d]."""
        q = self.vectors(self.q, call.q, sizes)
        k = self.vectors(self.k, call.k, sizes)
        v = self.vectors(self.v, call.v, sizes)
        pattern = self.weights(call.scores(q, k), sizes)
        return self.vectors(self.z, pattern @ v, sizes)


@dataclass
class AttentionTap(Tap):
    """The fused attentions that a submodule calls in a pass, in order."""

    path: str
    attentions: list[Heads]

    @property
    def points(self) -> list[HookPoint]:
        return [point for heads in self.attentions for point in heads.points]

    def install(self, module: nn.Module, sizes: Sizes, undo: ExitStack) -> Callable[[], None]:
        count = 0

        def replace(call: AttentionCall) -> Tensor | None:
            nonlocal count
            count += 1
            if count > len(self.attentions):
                return None
            heads = self.attentions[count - 1]
            return heads.attend(call, sizes) if is_hooked(*heads.points) else None

        def check() -> None:
            if count != len(self.attentions):
                raise MissingPart(
                    f"{self.path} called torch's attention {count} times in this pass, not "
                    f"{len(self.attentions)}, so its heads cannot be hooked."
                )

        CatchAttention(replace).during(module.get_submodule(self.path), undo)
        return check
