"""Trains tabpfn-classifier.ckpt, a small TabPFN 2.5, on the table prior in 100 CPU-seconds.

Run `python tests/trained/train_tabpfn.py`. The package's own `TabPFNClassifier` opens the file.
"""

import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from tabpfn.architectures import tabpfn_v2_5
from tabpfn.inference_config import InferenceConfig
from tabpfn.model_loading import ModelVersion

from workbench.tasks import Batch, TaskSet

CHECKPOINT = Path(__file__).with_name("tabpfn-classifier.ckpt")
SETTINGS = {
    "max_num_classes": 4,
    "num_buckets": 0,
    "emsize": 32,
    "nlayers": 3,
    "nhead": 2,
    "features_per_group": 2,
    "num_thinking_rows": 1,
}
STEPS, BATCH_SIZE, LEARNING_RATE = 700, 8, 4e-3
TASKS = TaskSet(
    prior="table",
    options={"noise": (0.02, 0.5), "incomplete_share": 0.1},
    n_tasks=STEPS * BATCH_SIZE,
    batch_size=BATCH_SIZE,
    n_context=48,
    n_query=32,
    n_inputs=(1, 2, 6),
    n_classes=(2, 3, 2, 4),
    spacing="table",
)


def log_loss(network: torch.nn.Module, batch: Batch) -> torch.Tensor:
    table = np.atleast_3d(np.concatenate([batch.x, batch.x_query], axis=1))
    x, y = (torch.tensor(part).float().transpose(0, 1) for part in (table, batch.y))
    logits = network(x, y)[..., : batch.n_classes]  # [n_query, batch, class]
    return torch.nn.functional.cross_entropy(
        logits.permute(1, 2, 0), torch.tensor(batch.y_query).long()
    )


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    config = tabpfn_v2_5.parse_config(SETTINGS)[0]
    network = tabpfn_v2_5.get_architecture(config)
    # Muon, on the layers' matrices, finds attention by label in far fewer steps than AdamW.
    matrices = [weight for weight in network.blocks.parameters() if weight.ndim == 2]
    others = [weight for weight in network.parameters() if all(weight is not m for m in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, LEARNING_RATE, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, LEARNING_RATE, weight_decay=0),
    ]
    start, losses = time.process_time(), []
    for step, batch in enumerate(TASKS.batches(), 1):
        loss = log_loss(network, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimiser in optimisers:
            rate = LEARNING_RATE * min(step / 30, 1, 2 * (1 - step / STEPS))
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.item())
        if step % 100 == 0:
            seconds = time.process_time() - start
            print(f"step {step}: {np.mean(losses[-100:]):.3f}, {seconds:.0f} CPU-s", flush=True)
    preprocessing = InferenceConfig.get_default("multiclass", ModelVersion.V2_5)
    checkpoint = {
        "architecture_name": "tabpfn_v2_5",
        "config": asdict(config),
        "state_dict": network.state_dict(),
        "inference_config": asdict(preprocessing),
    }
    torch.save(checkpoint, CHECKPOINT)


if __name__ == "__main__":
    main()
