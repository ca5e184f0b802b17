"""`check`."""

import argparse

import jax.numpy as jnp

from vocoder_tpu.base.errors import tell
from vocoder_tpu.cli.compile_cache import keep_compiled_programs
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.plan import make_plan
from vocoder_tpu.cli.train import checked_workdir, with_other_hosts
from vocoder_tpu.configs.common import SAMPLE
from vocoder_tpu.datasets.source import TFDS_PREFIX
from vocoder_tpu.tasks.recipe import task_from
from vocoder_tpu.training import hosts
from vocoder_tpu.training.check.verdict import check


def run_check(flags: argparse.Namespace) -> None:
    workdir = checked_workdir(flags)
    with with_other_hosts(flags):
        keep_compiled_programs()
        with hosts.together():
            data = str(load_config(flags.config, flags.overrides).get("data"))
            if flags.data is None and data.startswith(TFDS_PREFIX):
                tell(
                    f"Using the packaged sample. To download and time its own, pass --data={data}."
                )
                flags.data = SAMPLE
            plan = make_plan(flags, flags.init_from)
        check(plan, task_from(plan.config, jnp.float32), workdir)
