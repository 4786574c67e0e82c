"""The library words its advice for Python, and the tuner names its own controls instead."""

import numpy as np
import pytest

import nabviz
from nabviz.errors import OutputError
from tests.support.driver import Driver
from tests.support.makers import SETTINGS, mixed

pytest.importorskip("ipywidgets")

REFUSAL = "a.nc exists; choose another name, or pass overwrite=True"
IN_THE_TUNER = "a.nc exists; choose another name, or tick Overwrite"


def refuse(*_, **__):
    raise OutputError(REFUSAL)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (REFUSAL, IN_THE_TUNER),
        (
            'a.h5 has two tables; give table="singles"',
            "a.h5 has two tables; choose singles from the menu",
        ),
        ("if it is bare samples, give length=", "if it is bare samples, give the record length"),
        ("give length=7 if so, or length=8", "give record length 7 if so, or record length 8"),
        ('give dtype="int16"', 'choose the sample type "int16"'),
        ('it is unknown; pass sample_period="4 ns"', "it is unknown; fill in Sample period"),
        ('open the data with its period, such as sample_period="4 ns"', "fill in Sample period"),
        ("give decay= to set it", "fill in Decay to set it"),
        ("No file named scan/length=5/a.h5", "No file named scan/length=5/a.h5"),
    ],
)
def test_advice_names_the_controls(message, expected):
    from nabviz.ui.widgets.notice import in_tuner_words

    assert in_tuner_words(message) == expected


def test_the_notice_and_a_tabs_caption_are_both_reworded(tune, monkeypatch):
    ui = tune(nabviz.open(mixed(5)), SETTINGS)
    monkeypatch.setattr("nabviz.ui.widgets.tuner.start", refuse)
    ui["Run"].click()
    assert ui.text("notice") == IN_THE_TUNER
    ui.tab("Share")
    monkeypatch.setattr("nabviz.ui.widgets.tabs.share.write_table", refuse)
    ui["Export CSV"].click()
    assert ui.text("share-caption") == IN_THE_TUNER


def test_the_librarys_own_advice_about_the_sample_period_is_reworded(tune):
    np.save("a.npy", mixed(5))
    ui = tune("a.npy", SETTINGS)
    ui["rise"].value = "1 us"
    assert "fill in Sample period" in ui.text("notice")
    assert "sample_period=" not in ui.text("notice")


def test_the_monitor_keeps_pythons_words_since_it_has_no_such_box():
    from nabviz.ui.widgets import Monitor

    monitor = Monitor(refuse, None)
    assert REFUSAL in Driver(monitor)["notice"].value
    monitor.close()
