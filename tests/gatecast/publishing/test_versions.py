"""What publishing may remove, and what it never does."""

import shutil

import pytest

from gatecast import InputError
from gatecast.publishing.versions import Versions
from gatecast.storage.addresses import volume_at

FOLDER = "artifacts/model/onnx"


def version(number):
    return f"20300101-00000{number}-000-abcd"


def publish(project, number, keep=2):
    stored = project.write("stored/model.onnx", str(number)).parent
    model = {"file": "model.onnx", "digest": str(number)}
    versions = Versions(volume_at(project.out), "model/onnx")
    manifest = {"version": version(number), "model": model, "source": None, "image": None}
    versions.publish(stored, manifest, keep)
    return versions


def test_retention_leaves_the_users_own_files_alone(project):
    own = [project.write(f"{FOLDER}/versions/{name}", "mine") for name in ("1.0/a", "x", "y")]
    for number in range(4):
        versions = publish(project, number)
    assert versions.all() == [version(0), version(2), version(3)]
    assert all(path.exists() for path in own)


def test_retention_keeps_a_good_version_over_a_rolled_back_or_unfinished_one(project):
    for number in range(3):
        versions = publish(project, number)
    versions.roll_back(version(1))
    project.write(f"{FOLDER}/versions/{version(3)}/model.onnx", "cut short")
    publish(project, 4)
    assert versions.all() == [version(0), version(1), version(4)]
    assert versions.earlier() == version(1)


@pytest.mark.parametrize("name", ["latest/weights.bin", "baseline/weights.bin", "latest"])
def test_something_else_in_a_links_place_is_refused(project, name):
    own = project.write(f"{FOLDER}/{name}", "mine")
    with pytest.raises(InputError, match="not a link of gatecast's"):
        publish(project, 0)
    assert own.read_text() == "mine"


def test_a_copy_that_followed_the_links_keeps_its_baseline(project):
    for number in range(2):
        publish(project, number)
    shutil.copytree(project.out.rename(project.folder / "original"), project.out)
    versions = publish(project, 2, keep=1)
    assert (versions.at("baseline"), versions.at("latest")) == (version(0), version(2))
    assert versions.all() == [version(0), version(2)]


def test_a_version_into_which_the_user_saved_a_file_is_kept(project):
    for number in range(6):
        versions = publish(project, number, keep=1)
        if name := {1: "scores.csv", 2: ".DS_Store", 3: "notes/today.txt"}.get(number):
            project.write(f"{FOLDER}/latest/{name}", "mine")
    assert versions.all() == [version(0), version(1), version(3), version(5)]


def test_a_copied_link_that_holds_a_file_of_the_users_is_refused(project):
    publish(project, 0)
    shutil.copytree(project.out.rename(project.folder / "original"), project.out)
    own = project.write(f"{FOLDER}/latest/scores.csv", "mine")
    with pytest.raises(InputError, match=r"scores\.csv is not gatecast's"):
        publish(project, 1)
    assert own.exists()


def test_a_link_of_the_users_own_is_refused(project):
    own = project.write(f"{FOLDER}/release-3/model.onnx", "mine").parent
    own.with_name("latest").symlink_to(own.name)
    with pytest.raises(InputError, match="not a link of gatecast's"):
        publish(project, 0)
