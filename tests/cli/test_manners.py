"""Mistakes, unsafe text, and outputs that must not cost the user anything."""

import errno
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from commands import attempt, loans, nearkin, refusal

from nearkin import cli
from nearkin.cli import terminal
from nearkin.cli.app import app
from nearkin.utils import progress

COMMAND = [sys.executable, "-m", "nearkin"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def models():
    nearkin("fit loans.csv --target risk -k 3 -q 1")
    nearkin("fit margins.csv --target margin -k 3 -q 1")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fitt loans.csv", '"fit"'),
        ("fit loans.csv", "--target is missing"),
        ("fit loans.csv --target", "--target requires an argument"),
        ("predict loans.nkn", "DATA is missing"),
        ("fit loans.csv -t risk -o scores.csv", "Name it with .nkn"),
        ("evaluate loans.csv -t risk --report page.pdf", "Name it with .html"),
        ("neighbors loans.csv --queries margins.csv", "--ignore"),
        ("fit loans.csv -t home --task regression", "check --task"),
        ("fit loans.csv --target risk --colour red", "Unknown option: --colour"),
        ("fit loans.csv --target rsik", "Did you mean 'risk'"),
        ("fit nowhere.csv --target risk", "nowhere.csv does not exist"),
        ("fit loans.csv -t risk -o no/m.nkn", "folder no does not exist"),
        ("fit loans.csv -t risk -k many", "-k takes whole numbers"),
        ("fit loans.csv -t risk -k 0", "-k must be"),
        ("fit loans.csv -t risk -k 999", "-k = 999 is more than the 200"),
        ("fit loans.csv -t risk --metric straight", "--metric must be"),
        ("fit loans.csv -t risk --method auto -k 3", "-k belongs to the classic"),
        ("fit loans.csv -t risk --method forest", 'Choose from: "auto", "classic"'),
        ("fit loans.csv -t risk --task guess", "--task takes"),
        ("fit loans.csv -t risk --task regression", "'good'"),
        ("fit loans.csv -t risk --cost bad=5", "TRUE:PREDICTED=COST"),
        ("fit loans.csv -t risk --cost bad:good=-1", "from 0 up"),
        ("fit loans.csv -t risk --cost bad:god=5", "'god', but the classes are 'bad', 'good'"),
        ("fit loans.csv -t risk --patience 2", "Add --select"),
        ("fit loans.csv -t risk -k 3 --jobs 0", "--jobs must be"),
        ("fit loans.csv -t risk --group risk", "is the target"),
        ("evaluate loans.csv -t risk --folds ten", "--folds: 'ten' is not a whole"),
        ("evaluate loans.csv -t risk --folds 1", "2 or more"),
        ("evaluate loans.csv -t risk --folds 4 --group home", "3 groups"),
        ("evaluate loans.csv -t risk --folds 3 --test new.csv", "not both"),
        ("evaluate loans.csv -t risk --time home", "dates or numbers"),
        ("evaluate loans.csv -t risk --test margins.csv", "lacks 'risk'"),
        ("predict loans.csv new.csv", "not a nearkin model"),
        ("predict new.csv loans.nkn", "model first"),
        ("predict nowhere.nkn new.csv", "does not exist"),
        ("predict loans.nkn new.csv --interval 0.9", "--interval is for regressions"),
        ("predict margins.nkn new.csv --proba", "--proba is for classes"),
        ("predict margins.nkn new.csv --interval 90", "such as 0.9"),
        ("explain loans.nkn new.csv", "--row N"),
        ("explain loans.nkn new.csv --row 0", "count from 1"),
        ("explain loans.nkn new.csv --row 31", "has 30 rows"),
        ("neighbors new.csv -k 30", "the 29 rows"),
        ("neighbors new.csv -k 1.5", "-k: '1.5' is not a whole number"),
        ("fit loans.csv -t risk -k 3,1.5", "-k takes whole numbers"),
        ("impute loans.csv -k 1.5", "-k takes whole numbers"),
        ("inspect .", ". is a folder"),
        ("inspect --colour", "--colour is no option"),
        ("fit --colour loans.csv -t risk", "--colour is no option"),
        ("fit loans.csv -t risk --ignore home debt", "'debt' is one argument too many"),
        ("fit loans.nkn -t risk -o m.nkn", "is a model, not a table"),
        ("evaluate loans.csv -t risk -k 161", "-k = 161 is more than the 160 rows"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(models, line, cause):
    assert cause in refusal(line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "t.csv is empty"),
        ("x,y\n1.5,a\n2.5,a\n", "one class"),
        ("x,y\n1.5,\n2.5,\n", "No row"),
        ("x,y\n1.5,a\ninf,b\n2.5,a\n", "line 3"),
        ("x,y\n,a\n,b\n", "no column left"),
        ("x,y\n1.5,1.5\n2.5,2.5\n3.5,b\n", "or --category 'y' to read the column as labels."),
        ("x,y\n1.5,2024-01-01\n2.5,2024-01-02\n", "holds dates"),
    ],
)
def test_a_table_that_teaches_nothing_is_refused(text, cause):
    Path("t.csv").write_text(text)
    assert cause in refusal("fit t.csv --target y")


@pytest.mark.parametrize(
    "line",
    [
        "fit loans.csv -t risk -o loans.csv",
        "fit loans.csv -t risk -o link",
        "fit loans.csv -t risk -o new.csv",
        "fit loans.csv -t risk -o loans.csv/",
        "evaluate loans.csv -t risk --report ./loans.csv",
        "evaluate new.csv -t risk --test loans.csv --report link",
        "evaluate loans.csv -t risk --report loans.nkn",
        "predict model new.csv -o model",
        "neighbors loans.csv -o loans.csv",
        "neighbors loans.csv --queries new.csv -o new.csv",
    ],
)
def test_no_output_replaces_data_or_a_model(models, folder, line):
    Path("link").hardlink_to("loans.csv")
    Path("model").write_bytes(Path("loans.nkn").read_bytes())
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "would replace" in refusal(line)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("on_terminal", [False, True])
def test_markup_and_control_characters_stay_text(on_terminal):
    label, name = "[/red]\x1b]0;x\x07", "[bold]:cat:\x9b2J"
    table = loans(40).drop(columns="margin").rename(columns={"home": name})
    table.replace({"bad": label, "own": label}).to_csv("t.csv", index=False)
    lines = ["fit t.csv -t risk -k 3", "evaluate t.csv -t risk -k 3", "select t.csv -t risk -k 3"]
    lines += ["inspect t.csv", "inspect t.nkn", "explain t.nkn t.csv --row 1"]
    lines += ["predict t.nkn t.csv", "neighbors t.csv", "impute t.csv"] * on_terminal
    shown = "".join("".join(nearkin(line, terminal=on_terminal)[1:]) for line in lines)
    assert not any(code in shown for code in ("\x1b]", "\x07", "\x9b"))
    assert r"[/red]\x1b]0;x\x07" in shown
    assert r"[bold]:cat:\x9b2J" in shown


def test_long_work_shows_bars_only_on_a_terminal(capsys, monkeypatch):
    def work():
        with progress.listening(terminal.start()), terminal.working("Folding", 5) as advance:
            advance(2)
            progress.listener().advanced(1, 4)
            progress.listener().compiling("one")
            progress.listener().compiling("another")
        return capsys.readouterr().err

    assert [line.split()[0] for line in work().splitlines()] == ["Compiling"]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = work()
    assert "2 of 5" in shown
    assert "this step" in shown


def test_no_flag_rounds_a_fraction():
    flags = [
        (command, argument.name)
        for command in app
        if not command.startswith("-")
        for argument in app[command].assemble_argument_collection()
        if argument.hint in (int, int | None)
    ]
    assert {"--n-neighbors", "--folds", "--seed", "--jobs", "--skip-lines"} < {f for _, f in flags}
    for command, flag in flags:
        files = "m.nkn t.csv" if command in ("predict", "explain", "compare") else "t.csv"
        target = "-t y" if command in ("fit", "evaluate", "select") else ""
        assert f"{flag}: '2.5' is not a whole" in refusal(f"{command} {files} {target} {flag} 2.5")


@pytest.mark.parametrize("text", ["2.0000000000000000001", "1e-999999999", "1e999", "nan", ""])
def test_what_is_nearly_a_whole_number_is_refused(text):
    assert "whole number" in refusal("neighbors new.csv -k", text)


@pytest.mark.parametrize("text", ["2", "2.0", "0.2e1"])
def test_a_whole_number_may_be_spelled_as_a_float(text):
    assert nearkin("neighbors new.csv --json -k", text).json["k"] == 2
    assert nearkin("fit loans.csv -t risk --json -k", text).json["n_neighbors"] == 2


def test_completion_knows_the_commands_and_their_flags():
    script = app.generate_completion(shell="bash")
    assert "neighbors" in script
    assert "--month-first" in script


def imported_by(line):
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", *line.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_and_predict_import_only_what_they_need(models):
    for_help = imported_by("evaluate --help")
    assert "cyclopts" in for_help
    assert not for_help & {"numpy", "pandas", "numba"}
    assert not imported_by("predict loans.nkn new.csv") & {"sklearn", "matplotlib"}


def start(line, **streams):
    return subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.PIPE, **streams)


def test_a_closed_pipe_is_quiet(models):
    loans(20_000).to_csv("many.csv", index=False)
    nearkin("predict loans.nkn many.csv")  # so that nothing is left to compile
    with start("predict loans.nkn many.csv", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().endswith(b"prediction\n")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("platform", "filename", "status"), [("win32", None, 0), ("win32", "a?", 2), ("linux", None, 2)]
)
def test_a_closed_pipe_is_einval_on_windows(monkeypatch, platform, filename, status):
    failure = OSError(errno.EINVAL, "Invalid argument", filename)
    monkeypatch.setattr(terminal, "show", Mock(side_effect=failure))
    monkeypatch.setattr("nearkin.cli.app.sys", Mock(platform=platform))
    assert attempt("inspect loans.csv").status == status


def test_on_windows_a_lost_ctrl_c_comes_again_as_an_exception(monkeypatch):
    signals = Mock(SIGINT=signal.SIGINT, SIGTERM=signal.SIGTERM)
    raised, system = threading.Event(), Mock()
    signals.raise_signal.side_effect = lambda number: raised.set()
    doubles = {"signal": signals, "os": system, "sys": Mock(platform="win32"), "RESEND_SECONDS": 0}
    for name, double in doubles.items():
        monkeypatch.setattr(cli, name, double)
    cli._stop_by_exception()
    with pytest.raises(KeyboardInterrupt):
        signals.signal.call_args.args[1](signal.SIGINT, None)
    assert raised.wait(30)
    signals.raise_signal.assert_called_once_with(signal.SIGINT)
    system.kill.assert_not_called()


def in_shell(line):
    command = ["sh", "-c", f'"$@" {line}', "sh", *COMMAND]
    return subprocess.run(command, capture_output=True, text=True)


@posix
def test_a_closed_standard_input_is_an_error_only_where_it_is_read():
    outcome = in_shell("impute - -o loans.csv <&-")
    assert outcome.returncode == 2
    assert outcome.stderr.startswith("Error: Standard input is closed.")
    assert in_shell("inspect loans.csv <&- >&- 2>&-").returncode == 0


@posix
@pytest.mark.parametrize("redirection", ["2>&-", "2</dev/null"])
def test_a_standard_error_that_takes_nothing_is_harmless(redirection):
    line = "evaluate loans.csv -t risk -k 3 --json"
    outcome = in_shell(f"{line} {redirection}")
    assert (outcome.returncode, outcome.stdout) == (0, nearkin(line).out)
    refused = in_shell(f"inspect nowhere.csv {redirection}")
    assert (refused.returncode, refused.stdout) == (2, "")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_command_is_quiet_and_leaves_the_earlier_output(models, folder, name):
    Path("out.csv").write_text("earlier")
    with start("predict loans.nkn - -o out.csv", stdin=subprocess.PIPE) as process:
        while not list(folder.glob(".*.part")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number := getattr(signal, name))
        assert process.stderr.read() == b""
        assert process.wait() == (-number if name == "SIGKILL" else 128 + number)
    assert Path("out.csv").read_text() == "earlier"
    assert name == "SIGKILL" or not list(folder.glob(".*.part"))


@posix
@pytest.mark.parametrize(
    "line",
    [
        "fit loans.csv -t risk -k 3 -q 1 -o out",
        "predict loans.nkn loans.csv -o out",
        "predict loans.nkn loans.csv -o out.xlsx",
        "predict loans.nkn loans.csv -o out.parquet",
        "evaluate loans.csv -t risk -k 3 --folds 2 --report out",
    ],
)
def test_a_full_disk_leaves_the_earlier_output(models, folder, line):
    import resource

    nearkin(line)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
    try:
        message = refusal(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.search(r"\bout\b.*too large", message)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
