"""The training engine: losses, sharded updates and whole-set validation.

Parameters and batches are any pytrees; each leaf of a batch has the samples on its leading axis.
Nothing here knows of atoms. No result depends on the number of devices, beyond rounding.
"""

from potfit.learn.loss import Loss, huber_loss, identity_loss, length_loss, mae_loss, mse_loss
from potfit.learn.objective import pmap_update_fn, shmap_loss_fn, shmap_update_fn, step_optimizer
from potfit.learn.sharding import shmap_model
from potfit.learn.validation import init_val_loss_fn, init_val_predictions

__all__ = [
    "Loss",
    "huber_loss",
    "identity_loss",
    "init_val_loss_fn",
    "init_val_predictions",
    "length_loss",
    "mae_loss",
    "mse_loss",
    "pmap_update_fn",
    "shmap_loss_fn",
    "shmap_model",
    "shmap_update_fn",
    "step_optimizer",
]
