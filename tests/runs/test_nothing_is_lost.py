"""No command destroys a file, or claims what it has not done. Nothing here trains."""

import errno
import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from keras_pubn import PUbNError, files
from keras_pubn.cli.flags import configure
from keras_pubn.runs.folder import claim

RELEASED = Path(__file__).parents[1] / "data" / "format_1"
TRAIN = "train leads.csv --label status --id id"
PREDICT = "predict table new_leads.csv --out"


@pytest.fixture
def finished(pubn):
    """The command, beside the finished run `table`, its leads.csv and new_leads.csv."""
    shutil.copytree(RELEASED / "table", "table")
    for name in ("leads.csv", "new_leads.csv"):
        shutil.copy(RELEASED / name, name)
    return pubn


@pytest.fixture
def refused(finished):
    """Runs a command that must be refused and change no file. Returns its message."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def run(command):
        before = contents()
        message = finished(*command.split(), status=2).err
        assert contents() == before
        return message

    return run


@pytest.fixture
def dead_process():
    with subprocess.Popen(["true"]) as process:
        return process.pid


@pytest.mark.parametrize("resume", ["", "--resume"])
@pytest.mark.parametrize(
    "name", ["checkpoint/weights.pt", "checkpoint/started.json", "config.json", "result.json"]
)
def test_another_programs_folder_is_left_alone(refused, name, resume):
    files.write_json(Path("theirs", name), {"epoch": 3})
    message = refused(f"{TRAIN} --out theirs {resume}")
    assert "no run of keras_pubn" in message and "--resume" not in message


def test_a_finished_run_and_a_file_are_no_place_for_a_run(refused):
    assert "already exists" in refused(f"{TRAIN} --out table")
    assert "already exists" in refused(f"{TRAIN} --out leads.csv --resume")
    Path("loop").symlink_to("loop")
    for out in ("leads.csv/run", "loop"):
        assert "Could not write" in refused(f"{TRAIN} --out {out}")


@pytest.mark.parametrize("resume", ["", "--resume"])
def test_of_two_runs_into_one_folder_the_second_is_refused(refused, resume):
    with claim("run", "leads", resume=False):
        assert "Another process is training" in refused(f"{TRAIN} --out run {resume}")
    assert not Path("run").exists()


@pytest.mark.usefixtures("pubn")
def test_two_runs_without_out_get_a_folder_each():
    with claim(None, "leads", False) as first, claim(None, "leads", False) as second:
        assert (first.folder, second.folder) == (Path("runs/leads"), Path("runs/leads-2"))


@pytest.mark.usefixtures("pubn")
def test_a_run_killed_in_its_first_write_does_not_block_its_folder(dead_process):
    files.write_text(Path(f"run/checkpoint/.partial-{dead_process}-started.json"), "{")
    Path("run/.training").touch()
    with claim("run", "leads", resume=False) as run:
        assert not run.is_started


@pytest.mark.parametrize(
    "name", ["model.keras", "config.json", "result.json", "scores.csv", "checkpoint/new.csv"]
)
def test_predict_overwrites_no_part_of_any_run(refused, name):
    shutil.copytree("table", "other")
    Path("link.csv").symlink_to(f"table/{name}")
    for out in (f"table/{name}", f"other/{name}", "link.csv"):
        assert "a part of the run" in refused(f"{PREDICT} {out}")


def test_predict_overwrites_neither_its_input_nor_the_labeled_table(refused):
    os.link("new_leads.csv", "same.csv")
    shutil.copy("leads.csv", "moved.csv")
    for out in ("new_leads.csv", "same.csv", "leads.csv", "moved.csv"):
        assert "would overwrite" in refused(f"{PREDICT} {out}")


@pytest.mark.parametrize("column", ["status", "decision"])
def test_a_work_list_is_replaced_only_until_it_is_filled_in(finished, refused, column):
    Path("list.csv").write_text(f"id,probability,{column}\n1,0.9,\n2,0.8,positive\n")
    assert f"labels in its column {column!r}" in refused(f"{PREDICT} list.csv")
    Path("list.csv").write_text(f"id,probability,{column}\n1,0.9,\n2,0.8,\n")
    finished(*f"{PREDICT} list.csv".split())
    assert "prediction" in pd.read_csv("list.csv")


def test_a_labeled_table_that_cannot_be_read_to_its_end_is_kept(refused):
    Path("list.csv").write_text("id,status\n" + "1,\n" * 300 + "2,positive,a,b\n")
    assert "would overwrite" in refused(f"{PREDICT} list.csv")


def test_a_folder_is_no_place_for_scores(refused):
    assert "is a folder" in refused(f"{PREDICT} .")


def test_predict_writes_through_a_link_and_clears_what_a_killed_try_left(finished, dead_process):
    files.write_text(Path("shared/scores.csv"), "id,probability,prediction\n")
    Path("link.csv").symlink_to("shared/scores.csv")
    left, in_use = (
        Path(f"shared/.partial-{pid}-scores.csv") for pid in (dead_process, os.getppid())
    )
    left.touch()
    in_use.touch()
    finished(*f"{PREDICT} link.csv".split())
    assert Path("link.csv").is_symlink()
    assert len(pd.read_csv("shared/scores.csv")) == len(pd.read_csv("new_leads.csv"))
    assert list(Path("shared").glob(".*")) == [in_use]


@pytest.mark.usefixtures("pubn")
def test_a_run_goes_through_a_link():
    Path("link").symlink_to("elsewhere")
    with claim("link", "leads", resume=False) as run:
        files.write_json(run.result, {})
    assert Path("link").is_symlink() and Path("elsewhere/result.json").exists()


def test_resuming_a_finished_run_looks_at_its_config_and_data(finished, refused):
    again = f"{TRAIN} --out table --resume"
    assert "already finished" in finished(*again.split()).out
    assert "seed was 1 and is now 2" in refused(f"{again} --seed 2")
    pd.read_csv("leads.csv")[:-1].to_csv("leads.csv", index=False)
    assert "its data differs" in refused(again)
    Path("leads.csv").unlink()
    assert "leads.csv does not exist" in refused(again)


@pytest.mark.parametrize("command", ["train", "tune", "inspect"])
def test_data_flags_never_fall_back_to_the_demo(refused, command):
    swallowed = refused(f"{command} --label status --ignore city leads.csv")
    assert "--ignore took 'leads.csv'" in swallowed
    for flags in (
        "--id id",
        "--type a=text",
        "--set label=y",
        "--sheet 1",
        "--negatives leads.csv",
    ):
        assert "no data is named" in refused(f"{command} {flags}")


@pytest.mark.parametrize("flags", [{"recipe": "paper"}, {"set": ["recipe=paper"]}])
def test_another_recipe_reopens_a_saved_config(finished, flags):
    saved = {"config": "table/config.json"}
    assert configure(saved).config.given()["width"] == 4
    reopened = configure(saved | flags)
    assert not reopened.config.given().keys() & {"width", "network", "optimizer", "folds"}
    assert (reopened.config.recipe, reopened.config.label) == ("paper", "status")
    assert [finding.code for finding in reopened.findings] == ["settings_reopened"]


def test_data_named_by_set_is_not_mixed_with_the_demo(finished):
    assert "positive" in finished("inspect", "--set", "input=leads.csv", "label=status").out


@pytest.mark.parametrize("command", [f"{PREDICT} out.csv", "train new_leads.csv --label id"])
def test_an_unreadable_input_is_not_blamed_on_the_disk(finished, command):
    # Permissions would not stop root. A link to itself stops everyone.
    Path("new_leads.csv").unlink()
    Path("new_leads.csv").symlink_to("new_leads.csv")
    message = finished(*command.split(), status=2).err
    assert "new_leads.csv" in message and "space" not in message


def test_a_failure_to_read_is_told_from_a_failure_to_write(tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("before")
    with pytest.raises(PermissionError, match="in.csv"), files.atomic(out):
        raise PermissionError(errno.EACCES, "Permission denied", "in.csv")
    with pytest.raises(PUbNError, match="Free some space"), files.atomic(out) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_a_damaged_run_says_which_file_and_why(refused):
    model = Path("table/model.keras")
    model.write_bytes(model.read_bytes()[:5000])
    assert "model.keras is cut short" in refused(f"{PREDICT} out.csv")
    model.unlink()
    assert "model.keras is missing" in refused("export table --out serving")
    Path("table/result.json").write_text(json.dumps({"format_version": 99}))
    assert "Upgrade" in refused(f"{PREDICT} out.csv")


@pytest.mark.parametrize("run", ["format_1/table", "format_1/image_shallow", "format_2/table"])
def test_an_earlier_runs_config_repeats_it_or_is_reopened(run):
    path = str(Path(__file__).parents[1] / "data" / run / "config.json")
    given = configure({"config": path}).config.given()
    assert (given["mixup"], given["refine_growth"]) == (0, 2)
    assert "network" not in configure({"config": path, "recipe": "paper"}).config.given()
