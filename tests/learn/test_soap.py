import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from potfit.learn.soap import scale_by_soap
from potfit.runtime import precision


def descend(optimizer, loss, params, steps):
    def step(carry, _):
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[0][0]


def test_with_blocks_of_one_number_it_is_adam():
    def loss(params):
        return sum(jnp.sum((leaf - 2) ** 4) for leaf in jax.tree.leaves(params))

    with precision("float64"):
        params = {"matrix": jnp.arange(12.0).reshape(2, 2, 3) / 10, "number": jnp.array(0.5)}
        ours, theirs = (
            descend(optax.chain(scaling, optax.scale(-0.01)), loss, params, 50)
            for scaling in (scale_by_soap(block_size=1), optax.scale_by_adam(0.95, 0.99))
        )
    for name in params:
        assert np.asarray(ours[name]) == pytest.approx(np.asarray(theirs[name]), rel=1e-4)


def test_it_is_adam_in_the_eigenbases_of_the_gradients():
    gradients = np.random.default_rng(0).normal(size=(6, 4, 4))
    optimizer = scale_by_soap(0.9, 0.8, block_size=4, covariance_interval=1, basis_interval=1)
    rows = columns = np.eye(4)
    momentum = variance = left = right = np.zeros((4, 4))
    with precision("float64"):
        state, update = optimizer.init(jnp.zeros((4, 4))), jax.jit(optimizer.update)
        for step, gradient in enumerate(gradients, 1):
            momentum = 0.9 * momentum + 0.1 * gradient
            variance = 0.8 * variance + 0.2 * (rows.T @ gradient @ columns) ** 2
            scaled = rows.T @ momentum @ columns / np.sqrt(variance / (1 - 0.8**step))
            direction, state = update(gradient, state)
            expected = rows @ scaled @ columns.T / (1 - 0.9**step)
            assert np.asarray(direction) == pytest.approx(expected, abs=5e-3)

            left, right = 0.8 * left + gradient @ gradient.T, 0.8 * right + gradient.T @ gradient
            new_rows, new_columns = np.linalg.eigh(left)[1], np.linalg.eigh(right)[1]
            variance = (new_rows.T @ rows) ** 2 @ variance @ (columns.T @ new_columns) ** 2
            rows, columns = new_rows, new_columns
