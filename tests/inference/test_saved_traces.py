import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vocoder_tpu.inference import saved_traces
from vocoder_tpu.inference.saved_traces import SavedTraces


def test_a_trace_is_reused_only_for_the_same_model_shapes_and_code(tmp_path, monkeypatch):
    traced = []

    def function(scale, weights, carry):
        traced.append(scale)
        return {"sum": carry["sum"] + 1}, scale * weights

    def in_a_new_process(scale, weights):
        carry, result = SavedTraces(function, tmp_path)(scale, weights, {"sum": np.float32(4)})
        assert carry == {"sum": 5}
        np.testing.assert_array_equal(result, scale * weights)
        return len(traced)

    assert in_a_new_process(2, np.ones(3, "f")) == 1
    assert in_a_new_process(2, np.arange(3, dtype="f")) == 1
    assert in_a_new_process(3, np.ones(3, "f")) == 2
    assert in_a_new_process(2, np.ones(4, "f")) == 3
    monkeypatch.setattr(saved_traces, "circumstances", lambda: "after an upgrade")
    assert in_a_new_process(2, np.ones(3, "f")) == 4


def test_threads_that_want_the_same_program_trace_it_once(tmp_path):
    traced = []

    def function(_, weights, carry):
        traced.append(weights)
        time.sleep(0.1)
        return carry, 2 * weights

    program = SavedTraces(function, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: program(None, np.float32(i), ())[1], range(4))
    assert list(results) == [0, 2, 4, 6]
    assert len(traced) == 1
