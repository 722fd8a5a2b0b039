"""The line that long work shows."""

import pickle
import sys
import threading

import pandas as pd
import pytest
from cases import low

import pcca
from pcca import progress
from pcca.cli import main
from pcca.progress import track


class Screen:
    """What a terminal would show."""

    def __init__(self):
        self.written, self.changed = "", threading.Condition()

    def write(self, text):
        with self.changed:
            self.written += text
            self.changed.notify_all()

    def flush(self):
        pass

    def wait_for(self, text):
        with self.changed:
            assert self.changed.wait_for(lambda: text in self.written, 60)

    def lines(self):
        def shown(line):
            out = ""
            for part in line.split("\r"):
                out = part + out[len(part) :]
            return out.rstrip()

        return list(map(shown, self.written.split("\n")))


@pytest.fixture
def screen(monkeypatch):
    """To be called in the test, as pytest sets the streams anew after the fixtures."""

    def start(patience=0):
        monkeypatch.setattr(progress, "PATIENCE", patience)
        monkeypatch.setattr(progress, "REFRESH", 0.001)
        monkeypatch.setattr(sys, "stderr", screen := Screen())
        monkeypatch.setattr(sys, "stdout", screen)
        return screen

    return start


def test_the_innermost_work_shows_and_nothing_is_left(screen):
    screen = screen()
    with pytest.raises(KeyboardInterrupt), track("Outer"):
        screen.wait_for("Outer")
        with track("Inner", 2000) as advance:
            advance(1500)
            screen.wait_for("Inner: 1,500/2,000")
            raise KeyboardInterrupt
    for thread in threading.enumerate():
        if thread.name == "pcca progress":
            thread.join()
    assert screen.lines() == [""]


def test_the_line_never_wraps(screen, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    screen = screen()
    with track("Long " * 20):
        screen.wait_for("Long")
    assert max(map(len, screen.written.split("\r"))) < 30


def test_quick_work_prints_nothing(screen):
    screen = screen(patience=3600)
    pcca.fit(*low()).summary()
    assert not screen.written


def test_printing_clears_the_line_first(screen):
    screen = screen()
    with progress.printing("A long label", True):
        screen.wait_for("label")
        print("One", "two")
    assert screen.lines() == ["One two", ""]


def test_silence_lasts_through_a_fits_methods(screen, tmp_path):
    screen = screen()
    fit = pickle.loads(pickle.dumps(pcca.fit(*low(), progress=False)))
    fit.summary(), fit.impute(), fit.save(tmp_path / "fit.nc")
    pcca.load(tmp_path / "fit.nc", progress=False).summary()
    with track("Quiet", show=False):
        pcca.fit(*low()).summary()
    assert not screen.written


def test_an_opened_fit_shows_progress(screen, tmp_path, monkeypatch):
    pcca.fit(*low(), progress=False).save(tmp_path / "fit.nc")
    fit, screen = pcca.load(tmp_path / "fit.nc"), screen()
    monkeypatch.setattr("pcca.results.storage.save", lambda *_: screen.wait_for("Saving"))
    fit.save(tmp_path / "again.nc")


@pytest.mark.parametrize("quiet", [False, True])
def test_an_interrupted_command_leaves_nothing(quiet, screen, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        screen.wait_for("" if quiet else "pcca fit")
        raise KeyboardInterrupt

    pd.concat(low()[0].values(), axis=1).to_csv(file := tmp_path / "data.csv", index=False)
    monkeypatch.setattr("pcca.cli.fit.write_report", interrupt)
    screen, out = screen(), tmp_path / "out"
    command = ["fit", str(file), "--view=a=a*", "--view=b=b*", "--out", str(out)]
    assert main(command + ["--quiet"] * quiet) == 130
    assert not list(out.iterdir())
    assert screen.lines()[-1] == ""
    assert ("\r" in screen.written) != quiet
