"""The PFN for tables: it takes missing values, and predicts a number or a class."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from workbench.core.errors import MissingPart
from workbench.core.memory import require_memory
from workbench.models.inputs import as_labels, keeping_gaps, location_and_scale
from workbench.models.pfn.block import Sources
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.table_encoders import ColumnEncoder, ColumnFeatures, TargetEncoder
from workbench.models.points import is_hooked
from workbench.tasks import Batch

_LOGIT_SCALE = 3.0
"""Logits must travel further than a standardised mean does."""
_PATTERN_COPIES, _ROW_COPIES = 7, 6
"""How many arrays of each size a layer holds at once."""


def _indicators(is_member: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's centred indicator, [batch, n_context, class], and its share of the context."""
    _, n_context, n_classes = is_member.shape
    counts = is_member.sum(1, keepdim=True)
    shares = (counts + 0.5) / (n_context + 0.5 * n_classes)
    spread = (shares * (1 - shares)).mean(-1, keepdim=True).sqrt()
    return (is_member - counts / n_context) / spread, shares


class TablePFN(HookedPFN):
    """x may be in any units, with NaN for a missing value.

    With `n_classes`, y holds class numbers. The stream then has an axis of classes before its last.
    """

    classifies = True

    def _make_encoders(self) -> tuple[nn.Module, nn.Module]:
        self.column_encoder = ColumnEncoder(self.cfg)
        self.class_head = nn.Linear(self.cfg.d_model, 1, bias=False)
        nn.init.normal_(self.class_head.weight, std=0.02)
        return ColumnFeatures(), TargetEncoder(self.cfg)

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        return keeping_gaps(super().task_tensors, x, y, x_query)

    def _require_solvable(self, x: Tensor, x_query: Tensor, n_classes: int) -> None:
        batch, n_context, n_inputs = x.shape
        for_each_class = _ROW_COPIES * max(n_inputs, self.cfg.d_mlp)
        numbers = _PATTERN_COPIES * n_context + max(n_classes, 1) * for_each_class
        n_rows = batch * (n_context + x_query.shape[1])
        require_memory(
            self.head.linear.weight.element_size() * n_rows * numbers,
            f"One pass over {n_rows:,} rows, with {n_context:,} in the context,",
            "Use fewer rows or classes. TableRegressor and TableClassifier split a long table.",
        )

    def _encode_target(self, y: Tensor) -> tuple[Tensor, Tensor]:
        like = self.head.linear.weight
        if y.ndim == 3:
            z, shares = _indicators(y)
            return self.y_encoder(z.to(like), shares.to(like))
        location, scale = location_and_scale(y)
        return self.y_encoder(((y - location) / scale).to(like), None)

    def forward(self, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Tensor:
        """[batch, n_query, 2] for a number, or the logits as [batch, n_query, class, 1]."""
        x, y, x_query = self.task_tensors(x, y, x_query)
        self._require_room(x, x_query)
        self._require_solvable(x, x_query, n_classes)
        if n_classes:
            y = nn.functional.one_hot(as_labels(y, n_classes), n_classes).to(y)
        return self.run_soft(x, y, x_query)

    def run_soft(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        """`forward` on checked tensors, with soft labels, [batch, n_context, class], for classes.

        Unlike the number of a class, those have a gradient.
        """
        places = self.x_encoder(x, x_query, self.head.linear.weight)
        k, q = places.tensor_split([x.shape[1]], dim=1)
        if is_hooked(self.hook_k, self.hook_q):
            k, q = self.hook_k(k), self.hook_q(q)
            places = torch.cat([k, q], dim=1)
        v, description = self._encode_target(y)
        v = self.hook_v(v)
        sources = Sources(q, k, places, v, self.column_encoder(k, v, places.shape[1]))
        resid = torch.cat([v, v.new_zeros(len(v), q.shape[1], *v.shape[2:])], 1) + description
        for block in self.blocks:
            resid = block(resid, sources)
        return self.unembed(resid)

    def unembed(self, h: Tensor) -> Tensor:
        return _LOGIT_SCALE * self.class_head(h) if h.ndim == 4 else self.head(h)

    def run_batch(self, batch: Batch) -> Tensor:
        return self(batch.x, batch.y, batch.x_query, batch.n_classes)

    def resumable(
        self, x: Any, y: Any, x_query: Any, clean: Mapping[str, Tensor] | None = None
    ) -> None:
        return None

    def class_logits(self, out: Tensor) -> Tensor | None:
        return out[..., 0] if out.ndim == 4 else None

    def output_readout(self, out: Tensor) -> Tensor:
        return super().output_readout(out) if out.ndim == 3 else out[..., 0].softmax(-1)

    def moments(self, out: Tensor, y: Any) -> tuple[Tensor, Tensor]:
        if out.ndim == 4:
            raise MissingPart("A prediction of classes has no mean.")
        return super().moments(out, y)

    def ignores_y(self, name: str) -> bool:
        return name in ("hook_q", "hook_k")

    def spread(self, out: Tensor) -> Tensor:
        return torch.ones_like(out[:, :, 0, 0]) if out.ndim == 4 else super().spread(out)

    def nll(self, out: Tensor, y: Any, y_query: Any) -> Tensor:
        """For classes, the log loss."""
        return super().nll(out, y, y_query) if out.ndim == 3 else self.log_loss(out, y_query)
