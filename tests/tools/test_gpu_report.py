"""The report's resuming, on steps that cost nothing."""

import os
import subprocess
import sys

import psutil
import pytest

from gmiou_mmrotate.files import claim
from tools.benchmarks.timing import Row
from tools.gpu_report import __main__ as command
from tools.gpu_report import jobs, report, resuming, steps
from tools.gpu_report.resuming import FAILED, PASSED, TOO_LONG, UNFINISHED, WAITING, Step

CALL = 0.7  # seconds
HANG = "sleep 60"


@pytest.fixture
def step(tmp_path):
    """Makes a step of a shell script, which runs in the step's folder and counts its starts."""

    def make(name, script):
        folder = tmp_path / "steps" / name
        counted = f'cd "$0"; echo >> ../../{name}.starts; {script}'
        return Step(folder, ["sh", "-c", counted, folder], report.show_lines)

    return make


def starts(step):
    path = step.folder.parents[1] / f"{step.name}.starts"
    return len(path.read_text()) if path.exists() else 0


def call(steps, seconds=CALL, refresh=lambda: None):
    resuming.run_steps(steps, seconds, refresh)
    return [step.record().outcome for step in steps]


def test_a_step_that_never_fits_is_given_up_and_no_finished_step_runs_twice(step):
    first, broken, endless, last = plan = [
        step("first", "true"),
        step("broken", "echo the cause; exit 4"),
        step("endless", HANG),
        step("last", "true"),
    ]
    assert call(plan) == [PASSED, FAILED, UNFINISHED, WAITING]
    assert call(plan) == [PASSED, FAILED, UNFINISHED, WAITING]  # its first whole call
    assert call(plan) == [PASSED, FAILED, TOO_LONG, WAITING]
    assert call(plan) == [PASSED, FAILED, TOO_LONG, PASSED]
    assert list(map(starts, (first, broken, endless, last))) == [1, 1, 3, 1]
    text = report.render("A host.", plan)
    assert f"| endless | {TOO_LONG} |" in text
    assert "    the cause" in text
    assert call([step("endless", "true")], 60) == [PASSED]  # a longer call tries again


def test_a_step_that_makes_progress_goes_on(step):
    one_more = 'n=$(wc -l < ../../slow.starts); echo "[$(seq -s, $n)]" > results.json'
    slow = step("slow", f"{one_more}; [ $n = 4 ] || {HANG}")
    assert [call([slow])[0] for _ in range(4)] == [UNFINISHED] * 3 + [PASSED]


def test_a_stopped_step_leaves_no_process(step):
    parent = step("parent", f"setsid {HANG} & echo $! > pid; wait")
    call([parent])
    pid = int((parent.folder / "pid").read_text())
    assert not psutil.pid_exists(pid) or _ends(pid)


def _ends(pid):
    process = psutil.Process(pid)
    return not psutil.wait_procs([process], 2)[1] or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("ending", "outcome"), [(SystemExit, TOO_LONG), (KeyboardInterrupt, PASSED)]
)
def test_killed_calls_count_against_a_step_and_interrupted_ones_do_not(step, ending, outcome):
    def end():
        raise ending

    for _ in range(resuming.MOST_STALLS):
        with pytest.raises(ending):
            call([step("risky", HANG)], 60, end)
    assert call([step("risky", "true")], 60) == [outcome]


def test_rows_outlive_a_suite_that_breaks_off(step):
    def suite(count, ms):
        yield from (Row(f"work {index}", "peer", 8, ms) for index in range(count))
        raise TimeoutError

    kept = step("suite", "")
    for count, ms in (3, 4), (1, 2):
        with pytest.raises(TimeoutError):
            jobs.keep_rows(kept.folder, suite(count, ms))
    ratios = [line.split(" | ")[-1] for line in report.show_rows(kept).splitlines()[2:]]
    assert ratios == ["4x |", "2x |", "2x |"]


def test_tests_go_on_where_they_stopped_and_a_failure_is_remembered(step, tmp_path):
    (tmp_path / "test_sample.py").write_text("""
import os, pytest
def test_wrong(): assert 1 == 2
def test_skipped(): pytest.skip()
def test_cut_off():
    if not os.path.exists("was cut off"):
        os.mkdir("was cut off")
        os._exit(9)
""")
    kept = step("tests", "")
    job = [sys.executable, "-m", jobs.__name__, "test", kept.folder, "test_sample.py"]
    env = dict(os.environ, PYTHONPATH=str(steps.ROOT), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    statuses = [subprocess.run(job, cwd=tmp_path, env=env).returncode for _ in range(2)]
    assert statuses == [9, 1]
    assert report.show_tests(kept) == (
        "1 passed, 1 failed, 1 skipped.\n\n    test_sample.py::test_wrong: assert 1 == 2"
    )


STEP = "01/02 10:00:00 - mmengine - \x1b[4m\x1b[97mINFO\x1b[0m - Training step: captured\n"
INFERENCE = "01/02 10:00:09 - mmengine - INFO - Inference: eager\n"
DROPPED = "01/02 10:00:00 - mmengine - \x1b[33mWARNING\x1b[0m - The compiled tier failed\n"


@pytest.mark.parametrize(
    ("log", "kept", "fault"),
    [
        ([STEP, "a frontier\n", INFERENCE], ["Training step: captured", "Inference: eager"], None),
        ([STEP], ["Training step: captured"], "no line that begins 'Inference:'"),
        ([DROPPED], ["The compiled tier failed"], "fell back"),
        (
            ["ops.py:7: UserWarning: rotated ops on cuda:0\n"],
            ["rotated ops on cuda:0"],
            "fell back",
        ),
    ],
)
def test_the_training_check_passes_only_on_the_top_tier(tmp_path, log, kept, fault):
    found = jobs.keep_tiers(tmp_path, log)
    assert resuming.read_results(tmp_path) == kept
    assert fault in found if fault else found is None


@pytest.fixture
def gpu_report(step, tmp_path, monkeypatch):
    plan = [step("a-good", "true"), step("a-mendable", "[ -e ../../mended ]"), step("b", HANG)]
    monkeypatch.setattr(command, "all_steps", lambda out, device: plan)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return plan, lambda *more: command.main(["--device", "cpu", "--out", str(tmp_path), *more])


def test_the_command(gpu_report, tmp_path):
    plan, run = gpu_report
    assert run("--only", "a") == 1
    assert run("--minutes", "0.01") == command.MORE_TO_DO
    assert f"| b | {UNFINISHED} |" in (tmp_path / "report.md").read_text()
    (tmp_path / "mended").touch()
    assert run("--only", "a", "--again", "failed") == 0
    assert list(map(starts, plan)) == [1, 2, 1]


def test_refusals(gpu_report, tmp_path):
    plan, run = gpu_report
    assert "no step begins with c" in run("--only", "c")
    with claim(tmp_path):
        assert "another gmiou command" in run()
    (tmp_path / "report.md").write_text("mine")
    assert "holds other files" in run()
    (tmp_path / "host.txt").write_text("A T4.")
    assert "of another GPU" in run()
    assert (tmp_path / "report.md").read_text() == "mine"
    assert not any(map(starts, plan))


def test_every_file_with_a_cuda_test_is_in_a_step(request):
    listed = {path for files in steps.cuda_test_files().values() for path in files}
    marked = {item.path for item in request.session.items if item.get_closest_marker("cuda")}
    assert marked | {steps.ROOT / "tests/ops/test_nms.py"} <= listed
