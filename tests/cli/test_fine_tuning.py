import copy
import json

import pytest
from ml_collections import ConfigDict

from tests.jobs import refusal
from tests.small_models import HIFIGAN, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.fine_tuning import for_fine_tuning
from vocoder_tpu.cli.flags import parse
from vocoder_tpu.cli.plan import make_plan
from vocoder_tpu.formats.model_folder import write_model_folder
from vocoder_tpu.formats.workdir import RunRecord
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
def folder(tmp_path_factory):
    folder = absolute(tmp_path_factory.mktemp("stored") / "model")
    write_model_folder(folder, HIFIGAN, random_params(HIFIGAN))
    return folder


@pytest.fixture(scope="module")
def tuned(folder):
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


def test_version_1s_recipe_still_replaces_a_files_values_and_yields_to_flags(tuned, tmp_path):
    (tmp_path / "own.py").write_text(OWN_FILE)
    section = {"optimizer": {"learning_rate": 2e-5, "warmup_steps": 100}}
    flags = {"finetune.optimizer.learning_rate": "1e-5"}
    config = tuned(str(tmp_path / "own.py"), flags, earlier={"finetune": section})
    assert (config.optimizer.warmup_steps, config.optimizer.learning_rate) == (100, 1e-5)


def planned(folder, config, *words, launches=()):
    flags = parse(["train", "--config=", *words])
    flags.config = config
    return make_plan(flags, str(folder), RunRecord({}, list(launches)) if launches else None)


def test_version_1s_recipe_outlasts_every_resume(folder):
    launches = [{"config": {"finetune": {"optimizer": {"learning_rate": 2e-5}}}}]
    for by_its_record in (False, True, False):
        config = planned(folder, "hifigan", launches=launches).config
        assert (config["optimizer"]["learning_rate"], config["num_steps"]) == (2e-5, 2_500_000)
        launches.append({"config": config | {"finetune": {}} if by_its_record else config})


def test_what_is_set_from_python_is_kept(folder):
    config = load_config("hifigan")
    config.num_steps = 777
    config.optimizer.update(learning_rate=config.optimizer.learning_rate)
    plan = planned(folder, copy.deepcopy(config), "--config.batch_size=2")
    assert (plan.num_steps, plan.batch_size, plan.eval_every) == (
        777,
        2,
        config.finetune.eval_every,
    )
    assert plan.task.optimizer.learning_rate == config.optimizer.learning_rate


def test_a_config_copied_through_a_dict_still_takes_the_recipe(folder):
    config = ConfigDict(load_config("hifigan").to_dict())
    config.num_steps = 777
    plan = planned(folder, config)
    assert (plan.num_steps, plan.task.optimizer.method) == (777, "muon")


def test_a_mel_that_gives_way_to_the_models_is_named(folder, capsys):
    config = load_config("hifigan")
    config.mel.max_hz = 7_777.0
    planned(folder, config)
    assert f"mel.max_hz={HIFIGAN.mel_spec.max_hz}" in capsys.readouterr().err


def test_a_run_cannot_start_from_a_checkpoint_of_its_own_workdir(tmp_path, capsys):
    flags = f"--workdir={tmp_path}", f"--init_from={tmp_path}/checkpoints/best"
    assert "its own --workdir" in refusal(capsys, "train", "--config=hifigan:tiny", *flags)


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
