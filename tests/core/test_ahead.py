import threading
import time

import pytest

from thingwatch.core.ahead import SharedStage, ahead


def staged(items, pause=0.0):
    shared = SharedStage(items)
    return ahead((time.sleep(pause) or item for item in shared), 2, shared.make_one)


def test_items_that_two_threads_make_come_once_and_in_order():
    assert list(staged(range(20_000))) == list(range(20_000))


def test_the_idle_thread_makes_items_but_only_a_few_in_advance():
    makers = []

    def numbers():
        for number in range(30):
            makers.append(threading.current_thread())
            yield number

    for number in staged(numbers(), pause=0.002):
        assert len(makers) <= number + 8
    assert threading.current_thread() in makers


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_comes_after_the_items_before_it_whoever_met_it(failure):
    def numbers():
        yield from range(10)
        raise failure

    taken = []
    with pytest.raises(failure):
        taken.extend(staged(numbers(), pause=0.001))
    assert taken == list(range(10))
