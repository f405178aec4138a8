"""Tasks on threads: a fixed order of merges, a bounded number of summaries, and BLAS's own threads."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from streampca.budget import Budget
from streampca.execution.engine import Engine
from streampca.execution.passes import Checkpoint, Journal, Pass
from streampca.execution.pool import thread_pool
from streampca.system import blas


class Brackets:
    """A summary that spells out the order in which it was merged."""

    def __init__(self, text=""):
        self.text = text

    def merge(self, other, workspace):
        self.text = f"({self.text} {other.text})"

    def to_arrays(self):
        return {"text": np.asarray(self.text)}


def spelling(count, before=lambda block: None, start=Brackets, spare=0):
    def add(summary, block, workspace):
        before(block)
        summary.text = str(block)

    tasks = [range(block, block + 1) for block in range(count)]
    # As if remote, so that every thread starts whatever the machine.
    return Pass("", start, add, lambda block: 1, tasks, remote=True, spare_summaries=spare)


def engine(threads, journal=None):
    return Engine(Budget(), threads, threads, journal=journal)


def test_waves_are_merged_in_a_tree_and_then_in_order():
    assert engine(3).fold(spelling(11)).text == "((((0 1) (2 3)) ((4 5) (6 7))) ((8 9) 10))"


@pytest.mark.parametrize("seed", range(12))
def test_the_order_and_the_count_of_summaries_hold_whatever_the_timing(seed):
    rng = np.random.default_rng(seed)
    threads, count, spare = int(rng.integers(2, 10)), int(rng.integers(2, 50)), int(rng.integers(3))
    delays, alive, counts = rng.exponential(0.03, count) ** 2, weakref.WeakSet(), []

    def start():
        alive.add(summary := Brackets())
        counts.append(len(alive))
        return summary

    text = engine(threads).fold(spelling(count, lambda block: time.sleep(delays[block]), start, spare)).text
    assert text == engine(threads).fold(replace(spelling(count), remote=False)).text
    assert text.replace("(", "").replace(")", "").split() == [str(block) for block in range(count)]
    assert max(counts) <= threads + 2 + spare


def test_threads_go_on_behind_a_slow_task():
    last_has_begun = threading.Event()

    def before(block):
        if block == 23:
            last_has_begun.set()
        assert block or last_has_begun.wait(20)

    engine(8).fold(spelling(24, before))


def test_the_earliest_failure_is_the_one_raised():
    later_has_failed = threading.Event()

    def before(block):
        if block == 1:
            later_has_failed.wait(20)
            time.sleep(0.01)
        if block == 3:
            later_has_failed.set()
        if block in (1, 3):
            raise ValueError(f"block {block}")

    with pytest.raises(ValueError, match="block 1"):
        engine(4).fold(spelling(20, before))


@pytest.mark.parametrize("failing", [5, 8, 14])
def test_a_resumed_fold_merges_in_the_same_order(failing):
    def before(block):
        if block == failing:
            raise InterruptedError

    saved, blocks = {}, []
    storage = SimpleNamespace(load=saved.get, save=saved.__setitem__)
    checkpoint = Checkpoint("fold", lambda arrays: Brackets(str(arrays["text"])))
    with pytest.raises(InterruptedError):
        engine(4, Journal(storage, 0)).fold(spelling(15, before), checkpoint)
    resumed = engine(4, Journal(storage, 0)).fold(spelling(15, blocks.append), checkpoint)
    assert resumed.text == engine(4).fold(spelling(15)).text
    assert min(blocks) == failing // 4 * 4


class Library:
    """A BLAS that starts with 8 threads, and keeps its count in `setting`."""

    def __init__(self, setting):
        self.setting = setting

    def get_num_threads(self):
        return getattr(self.setting, "count", 8)

    def set_num_threads(self, count):
        self.setting.count = count


@pytest.fixture
def counts(monkeypatch):
    """Gives the counts of a library with one setting and of one with a setting for each thread, on 8 cores."""
    shared, own = Library(SimpleNamespace()), Library(threading.local())
    limits = blas._Limits([shared])
    monkeypatch.setattr(blas, "_libraries", lambda: ([shared], [own]))
    monkeypatch.setattr(blas, "_process_limits", lambda: limits)
    monkeypatch.setattr(blas, "_local", threading.local())
    monkeypatch.setattr(blas, "available_cores", lambda: 8)
    return lambda: (shared.get_num_threads(), own.get_num_threads())


def test_blas_gets_no_more_threads_than_there_are_cores(counts):
    with blas.blas_threads(64):
        assert counts() == (8, 8)


def test_pool_threads_keep_the_limit_on_blas(counts):
    with blas.blas_threads(1), thread_pool(2) as pool:
        assert pool.submit(counts).result() == (1, 1)
    assert counts() == (8, 8)


def test_overlapping_limits_are_restored_on_each_thread(counts):
    block = blas.blas_threads(2)
    with ThreadPoolExecutor(1) as other:
        with blas.blas_threads(3):
            other.submit(block.__enter__).result()
            assert (counts(), other.submit(counts).result()) == ((2, 3), (2, 2))
        assert counts() == (2, 8)
        other.submit(block.__exit__, None, None, None).result()
        assert counts() == other.submit(counts).result() == (8, 8)


def test_a_second_thread_can_limit_the_real_blas():
    def seen():
        with blas.blas_threads(2):
            return [library.get_num_threads() for libraries in blas._libraries() for library in libraries]

    with ThreadPoolExecutor(1) as other:
        assert seen() == other.submit(seen).result()
