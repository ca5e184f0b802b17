import json
import unicodedata

import pytest

from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets.file_list import open_files

STEMS = ["LJ001-0001", "take 2, é"]


@pytest.fixture
def voice(tmp_path):
    (tmp_path / "voice/wavs").mkdir(parents=True)
    (tmp_path / "voice/lists").mkdir()
    for stem in [*STEMS, "unlisted"]:
        (tmp_path / f"voice/wavs/{stem}.wav").touch()
        (tmp_path / f"voice/wavs/{stem}.npy").touch()
    return tmp_path / "voice"


ROWS = {
    "paths": ("", "wavs/{stem}.wav"),
    "absolute paths": ("", "{root}/wavs/{stem}.wav"),
    "Windows paths": ("", ".\\wavs\\{stem}.wav"),
    "LJ Speech": ("", '{stem}|He said, "see a.wav; then|He said'),
    "no transcript": ("", "{stem}|"),
    "VITS": ("", "wavs/{stem}.wav|3|Hello, world."),
    "Common Voice": ("client_id\tpath\tsentence", "f00\t{stem}.wav\tHello."),
    "a spreadsheet": ("Speaker;File;Text", "anna;{stem};Hello, world."),
    "titles": ("sep=,\nMy voice\npath,text", '"wavs/{stem}.wav",a|b'),
    "a word like a header's": ("", "{stem}|file"),
    "quoted": ("text,path", '"Hello, world.","wavs/{stem}.wav"'),
    "a second path": ("", "wavs/{stem}.wav|Hello.|wavs/unlisted.wav"),
    "a header's choice": ("reference|path", "wavs/unlisted.wav|wavs/{stem}.wav"),
    "wav.scp": ("# A comment", "utterance_1 {root}/wavs/{stem}.wav"),
    "NeMo": ("", json.dumps({"audio_filepath": "wavs/{stem}.wav", "offset": 0, "text": "a|b"})),
}


@pytest.mark.parametrize("form", ROWS)
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n"), ("utf-16", " \r")]
)
def test_a_list_gives_its_recordings_once_and_no_others(voice, form, encoding, end):
    header, row = ROWS[form]
    rows = [row.replace("{stem}", stem).replace("{root}", str(voice)) for stem in STEMS[::-1] * 2]
    (voice / "train.txt").write_bytes(end.join([header, *rows]).encode(encoding))
    found = open_files(voice / "train.txt")
    assert [(file.name, str(file.path)) for file in found.files] == [
        (f"{stem}.wav", f"{voice}/wavs/{stem}.wav") for stem in STEMS
    ]
    assert [file.name for file in found.arrays] == [f"{stem}.npy" for stem in STEMS]


def test_accents_match_however_they_are_composed(voice):
    (voice / "a.txt").write_text(unicodedata.normalize("NFD", f"{STEMS[1]}|Text"))
    assert [file.path.stem for file in open_files(voice / "a.txt").files] == [STEMS[1]]


def test_a_list_at_the_top_of_a_bucket_looks_in_no_other(gcs):
    gcs.put("wavs/a.wav", b"")
    gcs.put("train.txt", b"wavs/a.wav")
    (file,) = open_files("gs://bucket/train.txt").files
    assert str(file.path) == "gs://bucket/wavs/a.wav"


def test_paths_start_from_above_the_list_or_from_the_working_folder(voice, monkeypatch):
    monkeypatch.chdir(voice.parent)
    (voice / "lists/a.txt").write_text(f"wavs/{STEMS[0]}.wav\nvoice/wavs/unlisted.wav")
    assert [file.path.stem for file in open_files("voice/lists/a.txt").files] == [
        STEMS[0],
        "unlisted",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"unlisted|a\n\ngone|b\nwavs/lost.wav", r"line 3 \(gone\), line 4 \(wavs/lost\.wav\)"),
        (b'"wavs/lost.wav","wavs/unlisted.wav"', r"line 1 \(wavs/lost\.wav\)"),
        (b"a sox wavs/unlisted.wav -t wav - |", "line 1 is a command"),
        (b'{"audio_filepath": "wavs/unlisted.wav", "offset": 2.5}', "line 1 has an offset"),
        (b'\n{"text": "a"}', "line 2 names no recording"),
        (b'{"audio_filepath": ', "line 1 is not JSON"),
        (b"LJ001-0001|a", r"line 1: LJ001-0001 could be any of .*lists/.*wavs/"),
        (b"\n", "lists no recordings"),
        (b"PK\3\4\x14\0\0\0", "neither audio nor a list"),
    ],
)
def test_a_bad_row_is_named_with_its_line(voice, content, message):
    (voice / "lists/LJ001-0001.flac").touch()
    (voice / "train.txt").write_bytes(content)
    with pytest.raises(Refusal, match=message):
        open_files(voice / "train.txt")
