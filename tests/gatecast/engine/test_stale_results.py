"""Changes that are easy to miss, none of which may be answered with an earlier model."""

import numpy as np
import onnx

import gatecast
from tests.support.models import classifier_project, infer, onnx_classifier
from tests.support.project import Project, passed

STEP = """
    from pathlib import Path

    import onnx

    def edit(source, destination):
        model = onnx.load(source)
        model.doc_string = {note}
        onnx.save(model, destination)
        {then}
"""
CONFIG = "model: tiny.onnx\ngate: {latency: off}\nstages: [python: {call: 'step.py:edit'}]"


def write_step(project, note, name="step.py", then=""):
    onnx_classifier(project.folder / "tiny.onnx")
    return project.write(name, STEP.format(note=note, then=then))


def published_note(project):
    return onnx.load(passed(project.run(CONFIG)).artifact).doc_string


def test_an_equal_graph_with_other_weights_beside_it_is_another_model(project):
    sample = project.samples("sample.npy", 1, 3, 16, 16)
    paths = [project.folder / version / "tiny.onnx" for version in ("v1", "v2")]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        model = onnx.load(onnx_classifier(path, seed=seed))
        onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
        config = f"model: {path.parent.name}/tiny.onnx\ngate: {{latency: off}}\ntargets: [onnx]"
        published = passed(project.run(config)).artifact
        np.testing.assert_allclose(infer(published, sample)[0], infer(path, sample)[0], atol=1e-5)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_code_that_is_saved_while_it_runs_is_run_again(project):
    save = "Path(__file__).write_text(Path(__file__).read_text().replace('first', 'second'))"
    editor = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', "
        f"\"from pathlib import Path; __file__ = 'step.py'; {save}\"])"
    )
    write_step(project, "'first'", then=editor)
    assert [published_note(project), published_note(project)] == ["first", "second"]


def test_two_projects_in_the_users_cache_folder_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("one", "two"):
        project = Project(tmp_path / ".cache" / name)
        project.folder.mkdir(parents=True)
        write_step(project, repr(name))
        assert published_note(project) == name


def test_a_model_that_cannot_be_read_is_bad_input(project):
    write_step(project, "''")
    plan = gatecast.load(project.write("model.yaml", CONFIG))
    (project.folder / "tiny.onnx").unlink()
    result = gatecast.run(plan, project.out)
    assert result.exit_status == 2
    assert "tiny.onnx cannot be read: No such file" in result.builds[0].message


def test_a_rewrite_does_not_outdate_a_calibration_made_before_verify(project):
    chain = "gate: {latency: off}\nstages: [calibrate, verify, quantize]"
    build = passed(project.run(classifier_project(project, "onnx") + chain))
    assert [stage.id for stage in build.stages][-3:] == ["pad-channels", "calibrate-2", "quantize"]


def test_a_new_file_in_a_folder_that_the_code_lists_is_noticed(project):
    write_step(project, "max(Path('checkpoints').glob('*.txt')).read_text()")
    for name in ("epoch-1", "epoch-2"):
        project.write(f"checkpoints/{name}.txt", name)
        assert published_note(project) == name
    project.write("unrelated.txt", "")
    assert passed(project.run()).stages[0].cached


def test_a_link_to_the_code_is_followed_anew(project):
    link = project.folder / "step.py"
    for name in ("one", "two"):
        link.unlink(missing_ok=True)
        link.symlink_to(write_step(project, repr(name), f"{name}.py"))
        assert published_note(project) == name
