import json

import pytest

from tests.small_models import HIFIGAN, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.fine_tuning import for_fine_tuning
from vocoder_tpu.formats.model_folder import write_model_folder
from vocoder_tpu.storage.files import absolute

OWN_FILE = """
from vocoder_tpu.configs import hifigan

def get_config():
    config = hifigan.get_config()
    config.num_steps = 777
    config.optimizer.warmup_steps = 0  # The value that the recipe has anyway.
    config.finetune.critic_start_step = 55
    return config
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = absolute(tmp_path_factory.mktemp("stored") / "model")
    write_model_folder(folder, HIFIGAN, random_params(HIFIGAN))

    def tune(name="hifigan", overrides=(), earlier=None):
        config = load_config(name, dict(overrides))
        return for_fine_tuning(config, str(folder), dict(overrides), earlier)[0]

    return tune


def test_a_fine_tune_has_a_recipe_and_a_length_of_its_own(tuned):
    config, scratch = tuned(), load_config("hifigan")
    assert (config.optimizer.method, scratch.optimizer.method) == ("muon", "adamw")
    assert config.critic_start_step < config.num_steps < scratch.num_steps / 100


def test_what_the_users_file_or_flags_set_is_kept(tuned, tmp_path):
    (tmp_path / "own.py").write_text(OWN_FILE)
    config = tuned(str(tmp_path / "own.py"), {"loss.mel": "45"})
    assert (config.num_steps, config.optimizer.warmup_steps, config.loss.mel) == (777, 0, 45)
    assert (config.critic_start_step, config.optimizer.method) == (55, "muon")


def test_a_fine_tune_begun_by_version_1_keeps_its_recipe(tuned):
    section = {"critic_warmup_steps": 100, "optimizer": {"learning_rate": 2e-5}}
    config = tuned(earlier={"finetune": section})
    assert (config.num_steps, config.loss.mel, config.critic_warmup_steps) == (2_500_000, 45, 100)
    assert (config.optimizer.method, config.optimizer.learning_rate) == ("adamw", 2e-5)


def test_a_fine_tune_can_learn_another_mel_of_the_same_geometry(tuned):
    assert tuned(overrides={"mel.log_base": "10"}).mel.log_base == 10
    with pytest.raises(Refusal, match=r"mel\.sample_rate is .* keeps it"):
        tuned(overrides={"mel.sample_rate": "48000"})


def test_a_runs_record_is_a_config(tmp_path):
    config = load_config("hift:tiny", {"seed": "5"}).to_dict()
    record = {"version": 1, "identity": {}, "launches": [{"config": config}]}
    (tmp_path / "run.json").write_text(json.dumps(record))
    again = load_config(str(tmp_path / "run.json"), {"num_steps": "30"})
    assert again.to_dict() == config | {"num_steps": 30, "finetune": {}}
