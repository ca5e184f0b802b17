import subprocess
import sys
import threading

from vocoder_tpu.base.parallel import map_at_once

SERVER = """
import threading
from vocoder_tpu.base.parallel import map_at_once

def serve():
    threading.main_thread().join()
    print(map_at_once(abs, [-1, -2, -3]))

threading.Thread(target=serve).start()
"""


def test_items_run_at_once_and_keep_their_order():
    everyone = threading.Barrier(3, timeout=30)

    def meet(item):
        everyone.wait()
        return item

    assert map_at_once(meet, "abc") == ["a", "b", "c"]


def test_a_thread_that_outlives_the_main_one_still_gets_its_results():
    assert subprocess.check_output([sys.executable, "-c", SERVER], text=True) == "[1, 2, 3]\n"
