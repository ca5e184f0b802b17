"""Starting or resuming a run: every check comes before the first step."""

import functools
from typing import Any

from etils import epath
from jax.sharding import Mesh

from vocoder_tpu.base.errors import tell
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.corpus import Corpus
from vocoder_tpu.datasets.places import data_folders
from vocoder_tpu.datasets.prepare import prepare
from vocoder_tpu.formats.checkpoints import checksum, finished_steps
from vocoder_tpu.formats.workdir import RunRecord
from vocoder_tpu.storage.files import changed_within, is_remote
from vocoder_tpu.tasks.recipe import describe_task
from vocoder_tpu.training import hosts, record
from vocoder_tpu.training.ending import say_how_it_ended
from vocoder_tpu.training.loop import Loop, Outcome
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.plan import Plan
from vocoder_tpu.training.programs import Programs
from vocoder_tpu.training.resuming import resume
from vocoder_tpu.training.step import ShardedTask


def train(plan: Plan, workdir: epath.Path, earlier: RunRecord | None, profile: bool) -> Outcome:
    """`earlier` is the workdir's record, if it has a run to continue."""
    mesh = agreed_mesh(plan, workdir)
    identity = describe_task(plan.task)
    identity["init_from_given"] = bool(plan.pretrained)
    with hosts.together():
        record.require_same_run(workdir, earlier, identity)
    corpus = prepare_on_every_host(plan, earlier.identity["corpus"] if earlier else None)
    PROGRESS.begin("comparing the corpus with the workdir and the other hosts")
    identity["corpus"] = corpus.identity
    weights = int(checksum(plan.pretrained)) if plan.pretrained and not earlier else None
    hosts.require_agreement({"corpus": identity["corpus"], "init_from's checksum": weights})
    record.require_same_run(workdir, earlier, identity)

    PROGRESS.begin("reading a checkpoint, or making the first weights")
    sharded = ShardedTask(plan.task, mesh, plan.seed)
    programs = Programs(plan, sharded)
    saved = hosts.gather(finished_steps(workdir))[0]
    if (latest := max(saved, default=0)) < plan.num_steps:
        programs.begin(plan.task.phase(latest))
    step, state = resume(workdir, saved, sharded, plan.keep_checkpoints)
    if step >= plan.num_steps:
        tell(f"{workdir} is done, at step {step}. Raise --config.num_steps to train it further.")
        return Outcome(step)
    devices = record.describe_devices(mesh)
    tell(f"{'Resuming' if step else 'Starting'} at step {step} in {workdir}, on {devices}.")
    with hosts.together():
        if hosts.is_primary():
            record.record_launch(
                workdir, earlier or RunRecord(identity, []), plan.config, mesh, step
            )
    state = state or sharded.init(plan.pretrained)
    outcome = Loop(plan, sharded, programs, corpus, workdir).run(step, state, profile)
    if outcome.step == plan.num_steps:
        say_how_it_ended(workdir, outcome.step)
    return outcome


def agreed_mesh(plan: Plan, workdir: epath.Path) -> Mesh:
    """Once every host has the same job, and sees the workdir."""
    # Hosts may keep the same recordings and weights in different places.
    settings = plan.config | {"data": None, "init_from": bool(plan.pretrained)}
    hosts.require_agreement(settings | {"versions": record.versions()})
    mesh = make_mesh(plan.batch_size, plan.parameter_shards)
    hosts.require_shared(workdir)
    return mesh


def prepare_on_every_host(plan: Plan, trained_on: dict[str, Any] | None = None) -> Corpus:
    """Given a bucket for datasets, one host downloads and prepares, and the others wait."""
    request = plan.data.continuing(trained_on)
    data_dir, local_dir = data_folders()
    first = hosts.is_primary() or not is_remote(data_dir)
    for my_turn in (first, not first):
        with hosts.together():
            if my_turn:
                # TFDS's downloads, and another job that holds the lock, show only in their files.
                PROGRESS.begin("preparing the corpus", functools.partial(changed_within, local_dir))
                corpus = prepare(request, plan.task.model.mel_spec, plan.task.slice_shape.f0)
            # If that host stalls, its own watchdog ends it, and this one then loses its heartbeat.
            PROGRESS.begin("waiting for another host to prepare the corpus", lambda _: True)
    return corpus
