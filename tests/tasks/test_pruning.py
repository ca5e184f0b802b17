import jax
import numpy as np
import pytest

from tests import recorded
from tests.tiny import first_state, run_step, sharded_task, speech_batch
from vocoder_tpu.tasks import pruning


def test_the_schedule_matches_the_reference_and_stretches():
    expected = recorded.arrays("wavegru")
    for stretch in (1, 0.01):
        sparsity = [
            pruning.target_sparsity(s * stretch, 1_101_000 * stretch) for s in expected["steps"]
        ]
        np.testing.assert_allclose(sparsity, expected["sparsity"], atol=1e-5)


def test_masks_match_the_reference():
    expected, params = recorded.arrays("wavegru"), recorded.wavegru_params()
    sparsity = pruning.target_sparsity(450_000, 1_101_000)
    masks = {
        name: pruning.renew_mask(True, params[name]["kernel"], sparsity)
        for name in ("update", "reset", "candidate", "logits")
    }
    np.testing.assert_array_equal(
        np.hstack([masks["update"], masks["reset"]]), expected["zr_blocks"]
    )
    np.testing.assert_array_equal(masks["candidate"], expected["h_blocks"])
    np.testing.assert_array_equal(masks["logits"], expected["o2_blocks"])


def test_the_published_schedule_renews_every_500_steps():
    steps = np.arange(1, 1_200_000)
    np.testing.assert_array_equal(
        steps[pruning.is_renewal(steps, 1_101_000)], np.arange(500, 1_200_000, 500)
    )


def test_a_matrix_of_any_size_is_pruned_in_blocks():
    kernel = np.random.default_rng(0).normal(size=(9, 6))
    kernel[:4, 4:] *= 100
    pruned = pruning.apply_mask(pruning.renew_mask(True, kernel, 0.9), kernel)
    np.testing.assert_array_equal(pruned != 0, (np.arange(9) < 4)[:, None] & (np.arange(6) >= 4))


@pytest.mark.slow
def test_training_ends_90_percent_sparse_and_no_block_returns():
    sharded, state = sharded_task("wavegru"), first_state("wavegru")
    batch, before = speech_batch(sharded.task), state["masks"]
    for _ in range(18):
        state, metrics = run_step(sharded, state, batch)
        for name in ("update", "reset", "candidate", "hidden", "logits"):
            kernel = state["model"][name]["kernel"]
            blocks = kernel.reshape(-1, 4, kernel.shape[1] // 4, 4) != 0
            np.testing.assert_array_equal(blocks.any((1, 3)), state["masks"][name])
            np.testing.assert_array_equal(blocks.all((1, 3)), state["masks"][name])
            assert not (state["masks"][name] & ~before[name]).any()
        before = state["masks"]
    assert all(abs(mask.mean() - 0.1) <= 1 / mask.size for mask in before.values())
    assert abs(metrics["sparsity"] - 0.9) < 0.005

    fine_tuned = run_step(sharded, jax.device_get(sharded.init({"model": state["model"]})), batch)[
        0
    ]
    jax.tree.map(np.testing.assert_array_equal, fine_tuned["masks"], before)


def test_rows_that_are_ranked_apart_each_keep_their_share():
    kernel = np.random.default_rng(0).normal(size=(80, 40)).astype("f")
    kernel[:40] /= 100
    whole, apart = (
        pruning.renew_mask(np.ones((20, 10), bool), kernel, 0.9, splits) for splits in ((), (40,))
    )
    assert [half.sum() for half in np.split(whole, 2)] == [0, 20]
    assert [half.sum() for half in np.split(apart, 2)] == [10, 10]
