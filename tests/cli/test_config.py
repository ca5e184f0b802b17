import subprocess
import sys

import jax.numpy as jnp
import pytest

from benchmarks import ours as benchmarked
from tests import recorded
from tests.jobs import command, logged, refusal
from vocoder_tpu.cli.config import PACKAGED, config_name, flatten, load_config, run_file
from vocoder_tpu.cli.recipe import build_task


@pytest.mark.parametrize(
    ("config", "case", "slice_samples"),
    [
        ("hifigan", "hifigan_v1", 8192),
        ("hifigan:v2", "hifigan_v2", 8192),
        ("configs/hifigan.py:v3", "hifigan_v3", 8192),
        ("hift", "hift_24k", 24480),
        ("hift:22k", "hift_22k", 24576),
        ("wavegru", "wavegru", 1500),
    ],
)
def test_the_full_configs_build_the_reference_models(
    config, case, slice_samples, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    task = build_task(load_config(config), jnp.float32)
    assert task.model == recorded.MODELS[case]
    assert task.slice_shape.frames * task.model.mel_spec.hop_length == slice_samples
    assert load_config(config).data == "tfds:ljspeech"


@pytest.mark.parametrize("name", benchmarked.MODELS)
def test_the_benchmark_times_the_full_recipes(name):
    config = load_config(f"hifigan:{name}" if name.startswith("v") else name)
    timed, real = benchmarked.make_task(name, jnp.float32), build_task(config, jnp.float32)
    assert (timed.model, timed.slice_shape) == (real.model, real.slice_shape)
    for part in ("critics", "weights"):
        assert vars(timed).get(part) == vars(real).get(part)


def test_the_wavegru_demo_reaches_full_sparsity():
    config = load_config("wavegru:demo")
    assert 0 < config.prune_steps < config.num_steps


@pytest.mark.parametrize("name", PACKAGED)
def test_every_variant_builds(name):
    for variant in run_file(name)["VARIANTS"]:
        config = load_config(f"{name}:{variant}")
        task = build_task(config, jnp.float32)
        assert task.model.mel_spec.hop_length == config.mel.hop_length
        assert task.slice_shape.frames > 0
        assert flatten(config.finetune).keys() == flatten(config.from_scratch).keys()


def test_the_default_workdir_is_named_after_config_and_variant():
    assert [*map(config_name, ["hifigan", "configs/hift.py:demo"])] == ["hifigan-v1", "hift-demo"]


def test_overrides_take_the_type_of_their_field():
    changes = {
        "num_steps": "1e5",
        "loss.mel": "3",
        "model.zero_padded": "true",
        "critics.periods": "2",
    }
    config = load_config("hifigan", changes | {"critics.resolutions": "[[8, 2, 4]]"})
    values = (config.num_steps, config.loss.mel, config.model.zero_padded, config.critics.periods)
    assert repr((*values, config.critics.resolutions)) == "(100000, 3.0, True, (2,), ((8, 2, 4),))"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=hifgan", "The nearest is hifigan."),
        ("--config=hifigan:dmeo", "The nearest is demo"),
        ("--config.bach_size=8", "The nearest is batch_size."),
        ("--config.b1=0.5", "The nearest is optimizer.b1."),
        ("--config.num_steps=many", "takes a value like 20"),
        ("--config.num_steps=1.5", "takes a value like 20"),
        ("--config.log_every=0", "log_every is 0"),
        ("--config.batch_size=14", "--config.batch_size=16"),
        ("--config.batch_size=2", "--config.batch_size=8"),
        ("--config.parameter_shards=5", "--config.parameter_shards=4"),
        ("--config.segment_length=1000", "--config.segment_length=1024"),
        ("--config.mel.max_hz=12000", "The nearest that works is 11025."),
        (
            "--config.model.upsample_rates=(16,15)",
            "model.upsample_rates=(16, 16) or mel.hop_length=240",
        ),
        (
            "--config=hift:tiny --config.model.istft_hop=2",
            "inverse STFT's hop of 2, multiply to 128",
        ),
        ("--config=wavegru:tiny --config.mel.hop_length=256", "model.upsample_rates=(4, 4, 4, 4)"),
        ("--config=wavegru:tiny --config.segment_length=600", "The nearest that works is 900."),
        ("--config.loss.mel=-45", "loss.mel is -45.0: it must be 0 or more"),
        ("--config.loss.f0=1", "for a model that predicts F0"),
        ("--config.optimizer.b2=0.99999999", "below 1 even in float32"),
        ("--config.optimizer.weight_decay=-1", "optimizer.weight_decay is -1.0"),
        ("--config.optimizer.decay_start=2147483648", "from 0 to 2147483647"),
        ("--config.critic_warmup_steps=2147483648", "from 0 to 2147483647"),
        ("--config=wavegru:tiny --config.prune_steps=2147483648", "from 0 to 2147483647"),
        ("--config.model.kind=hifgan", "no model.kind 'hifgan'. The nearest is hifigan"),
        ("--config.dtype=float16", "one of auto, float32, bfloat16"),
        ("--num_processes=2", "--coordinator_address"),
        ("--init_from=nowhere", "neither a workdir nor a model folder"),
    ],
)
def test_mistakes_are_refused_with_the_nearest_value(flags, message, tmp_path, capsys):
    start = ("train", "--config=hifigan:tiny", f"--workdir={tmp_path}/run")
    assert message in refusal(capsys, *start, *flags.split())
    assert not (tmp_path / "run").exists()


OWN_CONFIG = """
from vocoder_tpu.configs import hifigan

def get_config():
    config = hifigan.get_config("tiny")
    config.{}
    return config
"""


def test_a_users_own_file(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(OWN_CONFIG.format("batch_size = 24"))
    assert load_config(f"{tmp_path}/mine.py").batch_size == 24
    (tmp_path / "typo.py").write_text(OWN_CONFIG.format("bach_size = 24"))
    assert "batch_size" in refusal(capsys, "train", f"--config={tmp_path}/typo.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        "mel.sample_rate=16000 mel.hop_length=200 mel.window_length=800 segment_length=1000 "
        "model.upsample_rates=(8,5,5) model.upsample_kernels=(16,10,10)",
        "mel.sample_rate=44100 mel.hop_length=512 mel.fft_size=2048 mel.window_length=2048 "
        "mel.bands=128 mel.max_hz=22050 model.upsample_rates=(32,16) dtype=bfloat16",
    ],
    ids=["16 kHz", "44.1 kHz in bfloat16"],
)
def test_other_geometries_train(changes, tmp_path):
    flags = [f"--config.{change}" for change in (*changes.split(), "num_steps=10")]
    assert command("train", "--config=hifigan:tiny", f"--workdir={tmp_path}", *flags) == 0
    assert logged(tmp_path)[-1]["skipped_updates"] == 0
    assert logged(tmp_path)[-1]["eval/mel_l1"] < 5


@pytest.mark.parametrize("name", ["train", "prepare", "synthesize", "evaluate", "import", "export"])
def test_help_imports_nothing_heavy(name):
    arguments = [sys.executable, "-X", "importtime", "-m", "vocoder_tpu", name, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"usage: vocoder-tpu {name}")
    assert "argparse" in result.stderr and (name != "train" or "--workdir" in result.stdout)
    assert not any(heavy in result.stderr for heavy in ("jax", "numpy", "fsspec", "absl"))
