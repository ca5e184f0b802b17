import ctypes
import functools
import multiprocessing
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import vocoder_tpu
from tests.recorded import decibels
from tests.small_models import MEL, MODELS, random_mel, random_params
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.inference.vocoder import Vocoder

GANS = [name for name in MODELS if name != "wavegru"]


@functools.cache
def small(name):
    return Vocoder(MODELS[name], random_params(MODELS[name]))


def chunks_of(values, seed, longest):
    cuts = np.cumsum(np.random.default_rng(seed).integers(0, longest + 1, 4 * len(values)))
    return np.split(values, cuts[cuts < len(values)])


def in_one_pass(model, mel, seed=0):
    """As training runs the generator, with no windows."""
    context = [(model.slice_context, model.slice_context), (0, 0)]
    padded = np.pad(mel, context, constant_values=MelSpec().silence)[None]
    keys = jax.random.key(seed)[None]
    return jax.jit(model.apply)({"params": random_params(model)}, padded, keys).audio[0]


@pytest.mark.parametrize("name", GANS)
@pytest.mark.parametrize("frames", [1, 133])
def test_windows_give_what_one_pass_gives_edges_included(name, frames):
    mel = random_mel(frames)
    expected = in_one_pass(MODELS[name], mel, seed=3)
    assert expected.shape == (frames * MEL.hop_length,)
    assert 0.003 < np.std(expected) < 0.7
    # Rounding in a predicted F0 adds up in the phase.
    tolerance = 2e-4 if name.startswith("hift") else 1e-5
    np.testing.assert_allclose(small(name)(mel, seed=3), expected, atol=tolerance)


@pytest.mark.parametrize("name", GANS)
@pytest.mark.parametrize("longest", [1, 30])
def test_a_stream_equals_the_whole(name, longest):
    mel = random_mel(133)
    f0 = np.where(np.arange(133) % 40 < 30, np.linspace(90, 400, 133), 0)
    whole = {"f0": f0} if name.startswith("hift") else {}
    chunked = {"f0": iter(chunks_of(f0, 1, 9))} if whole else {}
    pieces = small(name).stream(chunks_of(mel, 0, longest), seed=5, **chunked)
    np.testing.assert_allclose(
        np.concatenate(list(pieces)), small(name)(mel, 5, **whole), atol=1e-5
    )


@pytest.mark.parametrize("name", ["hift", "hift_interpolated"])
def test_a_hift_stream_keeps_its_own_phase_for_ten_seconds(name):
    mel = random_mel(10 * MEL.sample_rate // MEL.hop_length)
    streamed = np.concatenate(list(small(name).stream(chunks_of(mel, 0, 8))))
    assert decibels(small(name)(mel), streamed) > 40


@pytest.mark.parametrize("name", MODELS)
def test_a_stream_yields_as_soon_as_its_lookahead_has_come(name):
    vocoder, taken = small(name), []
    frames = (taken.append(frame) or frame[None] for frame in random_mel(40))
    pieces = vocoder.stream(frames)
    for done in range(1, 6):
        assert len(next(pieces)) == MEL.hop_length
        assert len(taken) == done + vocoder.lookahead_frames


@pytest.mark.parametrize("name", ["hifigan_padded", "hift"])
def test_a_batch_gives_what_each_clip_gives_alone(name):
    mels = [random_mel(frames, seed=frames) for frames in (3, 133, 7)]
    for mel, audio in zip(mels, small(name).many(mels), strict=True):
        np.testing.assert_allclose(audio, small(name)(mel), atol=2e-4)


@pytest.mark.parametrize("cores", [1, 3, 64])
@pytest.mark.parametrize("name", ["hifigan_padded", "hift"])
def test_the_audio_does_not_depend_on_the_cores(name, cores, monkeypatch):
    mel = random_mel(1001)
    expected = small(name)(mel)
    monkeypatch.setattr("vocoder_tpu.inference.renderer.usable_cores", lambda: cores)
    vocoder = Vocoder(MODELS[name], random_params(MODELS[name]))
    np.testing.assert_allclose(vocoder(mel), expected, atol=1e-5)


def test_a_paused_stream_keeps_no_threads(monkeypatch):
    """They would be joined wherever the collector met the stream, perhaps under their own lock."""
    monkeypatch.setattr("vocoder_tpu.inference.renderer.usable_cores", lambda: 2)
    vocoder = Vocoder(MODELS["hifigan"], random_params(MODELS["hifigan"]))
    before, pieces = set(threading.enumerate()), vocoder.stream([random_mel(2000)])
    next(pieces)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("name", ["hift", "wavegru"])
def test_the_seed_fixes_the_noise(name):
    first, again, other = (small(name)(random_mel(6), seed) for seed in (1, 1, 2))
    assert first.shape == (6 * MEL.hop_length,)
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-5


def test_at_temperature_zero_the_seed_does_not_matter():
    first, other = (small("wavegru")(random_mel(6), seed, temperature=0) for seed in (1, 2))
    np.testing.assert_array_equal(first, other)


def resident_peak(work):
    """How far the whole process's memory rises, XLA's buffers included."""

    def status(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)  # Or the work could hide in memory that was freed earlier.
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_working_memory_does_not_grow_with_length():
    vocoder, mel = small("hifigan"), random_mel(100_000)
    output_bytes = 4 * len(mel) * MEL.hop_length
    vocoder.warm_up()
    assert resident_peak(lambda: vocoder(mel)) < 2 * output_bytes
    # The measure does see the activations of a single pass.
    whole = resident_peak(lambda: in_one_pass(MODELS["hifigan"], mel).block_until_ready())
    assert whole > 5 * output_bytes


@pytest.mark.parametrize("name", ["hifigan", "hift", "wavegru"])
def test_new_lengths_cost_no_compilation(name, caplog):
    vocoder = small(name)
    vocoder.warm_up()
    with jax.log_compiles():
        for frames in (2, 17, 77, 300, 1001):
            vocoder.mel(vocoder(random_mel(frames)), 16000)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1)
        assert caplog.records


@pytest.mark.parametrize("name", ["hifigan", "hift", "wavegru"])
def test_warming_up_for_a_mel_renders_each_window_that_it_needs_once(name, monkeypatch):
    vocoder, windows = small(name), []
    render = vocoder._renderer.render

    def watched(carry, window):
        windows.append((type(window), window.mel.shape))
        return render(carry, window)

    monkeypatch.setattr(vocoder._renderer, "render", watched)
    mels = [random_mel(frames) for frames in (7, 600, 601)]
    for mel in mels:
        vocoder.warm_up(mel)
    rehearsed = windows.copy()
    windows.clear()
    for mel in mels:
        vocoder(mel)
    assert set(rehearsed) == set(windows) and len(rehearsed) == len(set(windows))


def test_mel_takes_integers_stereo_and_other_rates():
    def tones(rate):
        return (
            np.sin(2 * np.pi * np.arange(100, 3500, 170)[:, None] * np.arange(rate) / rate).sum(0)
            / 30
        )

    vocoder = small("hifigan")
    expected = vocoder.mel(tones(8000), 8000)
    stereo = (tones(44100)[:, None] * [1.4, 0.6] * 32768).astype(np.int16)
    np.testing.assert_allclose(
        vocoder.mel(stereo, 44100)[3:-3, :-1], expected[3:-3, :-1], atol=0.02
    )


@pytest.mark.parametrize(
    ("name", "mel", "options", "message"),
    [
        ("hifigan", random_mel(9).T, {}, r"takes \(frames, 12\)"),
        ("hifigan", random_mel(0), {}, "no frames"),
        ("hifigan", random_mel(9) * np.nan, {}, "NaN"),
        ("hifigan", random_mel(9) * 8.686, {}, "decibels.*natural log of 12 Slaney bands"),
        ("hifigan", np.exp(random_mel(9)), {}, "linear magnitudes"),
        ("hifigan", random_mel(9), {"f0": np.ones(9)}, "takes no f0"),
        ("hifigan", random_mel(9), {"temperature": 0.5}, "no temperature"),
        ("hift", random_mel(9), {"f0": np.ones(8)}, "each of 9 frames"),
        ("hift", random_mel(9), {"f0": np.full(9, np.nan)}, "no NaN"),
        ("hift", random_mel(9), {"semitones": 25}, "from -24 to 24"),
        ("hift", random_mel(9), {"semitones": np.nan}, "from -24 to 24"),
        ("wavegru", random_mel(9), {"temperature": -1}, "0 or more"),
    ],
)
def test_bad_input_is_refused(name, mel, options, message):
    with pytest.raises(Refusal, match=message):
        small(name)(mel, **options)


def test_an_acoustic_models_overshoot_is_accepted():
    mel = random_mel(4)
    mel[0, :2] = MelSpec().silence - 2, MEL.ceiling + 1
    assert np.isfinite(small("hifigan")(mel)).all()


def test_a_lower_floor_gives_the_same_audio():
    mel, lower = random_mel(20), random_mel(20)
    mel[5:12], lower[5:12] = np.log(1e-5), np.log(1e-10)
    np.testing.assert_allclose(small("hifigan")(lower), small("hifigan")(mel), atol=1e-6)


def test_a_named_format_is_converted_in_every_call():
    vocoder, mel = small("hifigan"), random_mel(20)
    log10, options = mel / np.log(10), {"mel_format": "log10"}
    pieces = list(vocoder.stream(np.split(log10, 4), **options))
    for audio in (vocoder(log10, **options), *vocoder.many([log10], **options), np.hstack(pieces)):
        np.testing.assert_allclose(audio, vocoder(mel), atol=1e-5)


def test_many_and_stream_take_a_buffer_that_is_reused():
    vocoder, mels = small("hifigan"), [random_mel(9, seed=seed) for seed in range(3)]

    def reused():
        buffer = np.empty_like(mels[0])
        for buffer[:] in mels:
            yield buffer

    np.testing.assert_allclose(list(vocoder.many(reused())), list(map(vocoder, mels)), atol=1e-5)
    streamed = np.hstack(list(vocoder.stream(reused())))
    np.testing.assert_allclose(streamed, vocoder(np.vstack(mels)), atol=1e-5)


@pytest.mark.parametrize("seed", [np.int32(7), np.uint8(7), np.int64(7), np.array(7)])
def test_a_numpy_integer_is_a_seed(seed):
    np.testing.assert_array_equal(
        small("hift")(random_mel(6), seed), small("hift")(random_mel(6), 7)
    )


@pytest.mark.parametrize("length", [0, 19, 21])
def test_a_stream_refuses_an_f0_of_the_wrong_length(length):
    with pytest.raises(Refusal, match="a value for each of"):
        list(small("hift").stream(np.split(random_mel(20), 4), f0=np.full(length, 100.0)))


@pytest.mark.slow
def test_torch_tensors_are_taken_in_any_layout():
    torch = pytest.importorskip("torch")
    vocoder, f0 = small("hift"), torch.full((20,), 150.0, requires_grad=True)
    mel = torch.tensor(random_mel(20)).bfloat16().requires_grad_()
    expected = vocoder(mel.detach().float().numpy(), f0=np.full(20, 150))
    for form in (mel, mel.T, mel.T[None], mel[None].double()):
        np.testing.assert_array_equal(vocoder(form, f0=f0), expected)
    chunks = mel.T[None].split([8, MEL.bands], dim=2)  # The square one follows the one before.
    np.testing.assert_allclose(np.hstack(list(vocoder.stream(chunks, f0=f0))), expected, atol=1e-5)
    with pytest.raises(Refusal, match="mel_layout"):
        vocoder(chunks[1])
    square = vocoder(chunks[1], mel_layout="bands_first")
    np.testing.assert_array_equal(square, vocoder(mel[8:].detach().float().numpy()))
    audio = torch.tensor(expected, requires_grad=True)
    for form in (audio[None], torch.stack([audio, -audio])):
        np.testing.assert_array_equal(vocoder.mel(form, 8000), vocoder.mel(expected, 8000))


@pytest.mark.parametrize("name", ["hifigan", "hift", "wavegru"])
def test_a_pickled_vocoder_gives_the_same_audio(name):
    expected = small(name)(random_mel(6), 3)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(small(name)))(random_mel(6), 3), expected
    )


@pytest.mark.slow
def test_a_spawned_worker_gives_the_same_audio():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        audio = pool.submit(small("hifigan"), random_mel(6)).result()
    np.testing.assert_allclose(audio, small("hifigan")(random_mel(6)), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    vocoder, context = small("hifigan"), multiprocessing.get_context("fork")
    vocoder(random_mel(6))

    def child():
        assert vocoder.mel(np.zeros(800), 16000).shape == (10, MEL.bands)
        for use in (lambda: vocoder(random_mel(6)), lambda: vocoder_tpu.load("any")):
            with pytest.raises(Refusal, match="spawn"):
                use()

    process = context.Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


FORKING_APPLICATION = """
import multiprocessing, sys
import jax, numpy

def work():
    jax.numpy.ones(3).block_until_ready() if sys.argv[1] == "child" else None
    numpy.ones((300, 300)) @ numpy.ones((300, 300))  # BLAS starts threads of its own.
    from tests.small_models import HIFIGAN, random_mel, random_params
    from vocoder_tpu.inference.vocoder import Vocoder
    print(Vocoder(HIFIGAN, random_params(HIFIGAN))(random_mel(2)).shape)

jax.numpy.ones(3).block_until_ready() if sys.argv[1] == "parent" else None
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join(100)
child.kill()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.parametrize(("starts_jax", "expected"), [("parent", "'spawn'"), ("child", "(80,)")])
def test_a_child_of_a_parent_that_never_imported_us_does_not_hang(starts_jax, expected):
    command = [sys.executable, "-c", FORKING_APPLICATION, starts_jax]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert expected in done.stdout + done.stderr
