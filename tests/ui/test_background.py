"""The widgets' threads, at moments that are rare unless the machine is busy."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import nabviz
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.runner import Runner
from nabviz.ui.widgets.worker import Worker


def wait_during_start(monkeypatch, begin, then):
    """Call `begin`, and call `then` in another thread just before a worker's thread starts."""
    start, waiting = threading.Thread.start, []
    with ThreadPoolExecutor(1) as other:

        def start_late(thread):
            if thread.name == "nabviz-widget":
                waiting.append(other.submit(then))
                wait(waiting, timeout=0.2)
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", start_late)
        begin()
        return waiting[0].result()


def test_waiting_includes_a_task_whose_thread_is_about_to_start(monkeypatch):
    seen = []
    worker = Worker(seen.append)

    def submit():
        worker.submit(lambda: seen.append("done"))

    def seen_after_waiting():
        worker.wait()
        return list(seen)

    assert wait_during_start(monkeypatch, submit, seen_after_waiting) == ["done"]


def test_waiting_includes_a_run_whose_watcher_is_about_to_start(monkeypatch):
    waves, shown = nabviz.simulate("source", 20), []

    def begin():
        return nabviz.start(waves, device="cpu")

    runner = Runner(Notice(), "Run", begin, lambda run, ended: shown.append(ended), 0.01)

    def last_shown():
        runner.wait()
        return shown[-1:]

    assert wait_during_start(monkeypatch, runner.start, last_shown) == [True]


def test_a_worker_goes_on_after_its_thread_could_not_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    seen = []
    worker = Worker(seen.append)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="can't start"):
            worker.submit(lambda: seen.append("first"))
    worker.submit(lambda: seen.append("second"))
    worker.wait()
    assert seen == ["second"]
