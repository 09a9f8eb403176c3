"""Tiny checkpoints of other packages' models, each written as that package writes its own."""

from dataclasses import asdict
from pathlib import Path
from unittest import mock

import pytest
import torch

from probes.seeding import seeded
from workbench.models.adapters.patches import with_plain_embeddings

FAMILIES = ("chronos", "pfns", "tabicl", "tabpfn")
TRAINED_TABPFN = Path(__file__).parent / "trained" / "tabpfn-classifier.ckpt"
TABPFN_TABLE = {"emsize": 16, "nlayers": 2, "nhead": 2, "features_per_group": 2}
TABPFN_ROWS = {
    "embed_dim": 8,
    "nlayers": 2,
    "icl_num_heads": 2,
    "icl_num_kv_heads_test": 1,
    "dist_embed_num_blocks": 1,
    "dist_embed_num_heads": 2,
    "dist_embed_num_inducing_points": 4,
    "feat_agg_num_blocks": 1,
    "feat_agg_num_heads": 2,
    "feat_agg_num_cls_tokens": 2,
}
TABPFN = {
    "v2": TABPFN_TABLE,
    "v2_5": TABPFN_TABLE | {"num_thinking_rows": 3},
    "v2_6": TABPFN_TABLE | {"num_thinking_rows": 3},
    "v3": TABPFN_ROWS,
    "v3_5": TABPFN_ROWS | {"max_num_classes": 3},
}
TABICL = {
    "max_classes": 0,
    "num_quantiles": 49,
    "embed_dim": 8,
    "col_num_blocks": 1,
    "col_nhead": 2,
    "col_num_inds": 4,
    "row_num_blocks": 1,
    "row_nhead": 2,
    "row_num_cls": 2,
    "icl_num_blocks": 2,
    "icl_nhead": 2,
}


def slow_if_adapted(kinds):
    """`kinds` as a test's parameters, with the other packages' models marked slow."""
    return [pytest.param(k, marks=pytest.mark.slow) if k.startswith(FAMILIES) else k for k in kinds]


def stirred_weights(network):
    """These packages start each layer's output at zero, which would hide every fault."""
    for weight in network.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return network.state_dict()


def chronos2(folder):
    package = pytest.importorskip("chronos.chronos2")
    quantiles = [level / 10 for level in range(1, 10)]
    settings = {"context_length": 256, "quantiles": quantiles, "max_output_patches": 8}
    settings |= dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 4)
    settings |= {"use_reg_token": True, "use_arcsinh": True}
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = package.Chronos2CoreConfig(**sizes, chronos_config=settings, initializer_factor=0.7)
    with_plain_embeddings(package.Chronos2Model(config)).save_pretrained(folder / "chronos2")
    return folder / "chronos2"


def chronos(folder, version=1):
    if version == 2:
        return chronos2(folder)
    bolt = pytest.importorskip("chronos.chronos_bolt")
    settings = {
        "context_length": 256,
        "prediction_length": 8,
        "input_patch_size": 4,
        "input_patch_stride": 4,
        "quantiles": [0.1, 0.5, 0.9],
        "use_reg_token": True,
    }
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = bolt.T5Config(**sizes, chronos_config=settings, decoder_start_token_id=0)
    network = bolt.ChronosBoltModelForForecasting(config)
    with_plain_embeddings(network).save_pretrained(folder / "chronos")
    return folder / "chronos"


def noisy_lines(batch_size, seq_len, num_features, **unused):
    from pfns.priors.prior import Batch

    x = 2 * torch.rand(batch_size, seq_len, num_features) - 1
    slope, level = torch.randn(2, batch_size, 1, 1)
    y = slope * x[..., :1] + level + 0.05 * torch.randn(batch_size, seq_len, 1)
    return Batch(x=x, y=y, target_y=y)


def pfns(folder, steps=30, **model):
    """Trained by the package's own trainer, whose file then names `noisy_lines`."""
    train = pytest.importorskip("pfns.train")
    from pfns.model.bar_distribution import BarDistributionConfig
    from pfns.priors.prior import AdhocPriorConfig

    bars = BarDistributionConfig(torch.linspace(-4, 4, 41).tolist(), full_support=True)
    config = train.MainConfig(
        priors=[AdhocPriorConfig(get_batch_methods=[noisy_lines], prior_kwargs={})],
        optimizer=train.OptimizerConfig("adamw", lr=1e-2),
        model=train.TransformerConfig(bars, emsize=16, nhid=16, nlayers=2, nhead=2, **model),
        batch_shape_sampler=train.BatchShapeSamplerConfig(16, 16, 1, 1, 4),
        epochs=1,
        steps_per_epoch=steps,
        scheduler="constant",
        train_mixed_precision=False,
        train_state_dict_save_path=str(folder / "pfns.pt"),
        verbose=False,
    )
    with mock.patch("builtins.print", print):  # the trainer replaces it for good
        train.train(config, "cpu", reusable_config=False)
    return folder / "pfns.pt"


def tabpfn(folder, version="v2_5", n_classes=0, **changes):
    architectures = pytest.importorskip("tabpfn.architectures")
    from tabpfn.architectures.shared.bar_distribution import FullSupportBarDistribution
    from tabpfn.inference_config import InferenceConfig
    from tabpfn.model_loading import ModelVersion

    architecture = architectures.ARCHITECTURES[f"tabpfn_{version}"]
    settings = {"max_num_classes": 0, "num_buckets": 40} | TABPFN[version] | changes
    settings |= {"max_num_classes": n_classes} if n_classes else {}
    task = "multiclass" if n_classes else "regression"
    config = architecture.parse_config(settings)[0]
    bars = FullSupportBarDistribution(torch.linspace(-4, 4, 41)).state_dict()
    bars = {} if n_classes else bars
    weights = stirred_weights(architecture.get_architecture(config))
    checkpoint = {
        "architecture_name": f"tabpfn_{version}",
        "config": asdict(config),
        "state_dict": weights | {f"criterion.{name}": value for name, value in bars.items()},
        "inference_config": asdict(InferenceConfig.get_default(task, ModelVersion.V2_5)),
    }
    torch.save(checkpoint, folder / f"{version}.ckpt")
    return folder / f"{version}.ckpt"


def tabicl(folder, n_classes=0, **changes):
    changes["max_classes"] = n_classes
    network = pytest.importorskip("tabicl._model").TabICL(**TABICL | changes)
    checkpoint = {"config": TABICL | changes, "state_dict": stirred_weights(network)}
    torch.save(checkpoint, folder / "tabicl.ckpt")
    return folder / "tabicl.ckpt"


def write(family, folder, **settings):
    """The model's name for `load`."""
    with seeded(5):
        return f"{family}:{globals()[family](folder, **settings)}"
