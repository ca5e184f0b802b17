"""Starting on devices that are not here, against JAX's own detection and stand-ins for them."""

from jax._src import hardware_utils

from vocoder_tpu.training import hosts


def test_every_tpu_that_jax_knows_is_known():
    known_to_jax = {f"PCI_ID=1AE0:{int(id, 16):04X}" for id in hardware_utils._TPU_PCI_DEVICE_IDS}
    assert known_to_jax <= hosts.TPU_PCI_IDS
