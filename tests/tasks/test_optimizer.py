import jax.numpy as jnp
import numpy as np
import pytest

from vocoder_tpu.cli.config import load_config
from vocoder_tpu.tasks.optimizer import Optimizer
from vocoder_tpu.tasks.state import inference_params


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("hifigan", {0: 2e-4, 999: 2e-4, 1000: 2e-4 * 0.999, 2_000_000: 2e-4 * 0.999**2000}),
        ("hift", {0: 2e-4, 900_000: 2e-4}),
        ("wavegru", {199_999: 1.024e-3, 200_000: 5.12e-4, 300_000: 2.56e-4, 1_000_000: 1e-5}),
    ],
)
def test_the_published_schedules(name, rates):
    optimizer = Optimizer(**load_config(name).optimizer)
    # Optax rounds 0.999 to float32 before it takes the 2,000th power.
    np.testing.assert_allclose(optimizer.rate(jnp.array([*rates])), [*rates.values()], rtol=3e-5)


def test_gradients_are_clipped_to_a_norm():
    optimizer, params = Optimizer(b1=0, clip_norm=1), {"w": jnp.zeros(2)}
    for given, kept in [([3.0, 4.0], [0.6, 0.8]), ([0.3, 0.4], [0.3, 0.4])]:
        moments = optimizer.update(params, optimizer.init(params), {"w": jnp.array(given)}, 0, 1)[1]
        np.testing.assert_allclose(moments[0].mu["w"], kept, rtol=1e-6)


def test_muon_steps_equally_far_in_every_direction_of_a_kernel():
    """Though the gradient is ten times as large in some."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(size, 16)))[0] for size in (48, 16))
    gradient = (left * np.geomspace(1, 10, 16) @ right).reshape(3, 16, 16).astype("f")
    optimizer, params = Optimizer(method="muon"), {"conv": {"kernel": jnp.zeros((3, 16, 16))}}
    moved = optimizer.update(params, optimizer.init(params), {"conv": {"kernel": gradient}}, 0, 1)[
        0
    ]
    along = np.diag(left.T @ -moved["conv"]["kernel"].reshape(48, 16) @ right.T)
    assert 0 < along.max() < 2 * along.min()


def test_inference_uses_the_moving_average():
    optimizer, state = Optimizer(average_decay=0.9), {"model": {"w": jnp.ones(())}}
    assert Optimizer().averaged(state, state["model"], 0) == {}
    state |= optimizer.averaged({}, {"w": jnp.zeros(())}, 0)
    for step in (1000, 1001):
        state |= optimizer.averaged(state, state["model"], step)
    assert inference_params(state)["w"] == pytest.approx(1 - 0.9**2)


def test_a_relative_step_follows_the_size_of_its_array():
    sizes = {"usual": 0.05, "large": 0.5, "zero": 0.0}
    params = {name: size * jnp.array([1.0, -1.0]) for name, size in sizes.items()}
    optimizer, grads = Optimizer(relative_steps=True), dict.fromkeys(sizes, jnp.ones(2))
    moved = optimizer.update(params, optimizer.init(params), grads, 0, 1e-3)[0]
    steps = [(params[name] - moved[name])[0] for name in sizes]
    np.testing.assert_allclose(steps, [1e-3, 1e-2, 2e-4], rtol=1e-3)
