from concurrent.futures import ThreadPoolExecutor

from vocoder_tpu.storage.files import changed_within, write_whole


def test_a_name_may_be_as_long_as_the_disk_allows(tmp_path):
    path = tmp_path / ("a" * 251 + ".wav")
    write_whole(path, b"audio")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: b"audio"}


def test_a_recent_write_is_found_at_any_depth(tmp_path):
    assert not changed_within(tmp_path, 3600)
    write_whole(tmp_path / "downloads/speech/part", b"")
    assert changed_within(tmp_path, 3600)
    assert not changed_within(tmp_path, 0)


def test_threads_that_write_one_file_leave_one_whole_version(tmp_path):
    versions = [bytes([number]) * 100_000 for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_whole(tmp_path / "file", content), versions))
    assert [path.read_bytes() in versions for path in tmp_path.iterdir()] == [True]
