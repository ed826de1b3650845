"""Damages each task's model in several ways and degrees, and counts the gate's wrong verdicts.

    python -m benchmarks.confusion TASKS WORK [--only NAME ...]

`TASKS` is a folder as `benchmarks.confusion.tasks` describes it. `WORK` keeps every model and
every loss, so a second run goes on where the first one stopped.
"""

import argparse
import os
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

from benchmarks.confusion.making import make_candidates
from benchmarks.confusion.tasks import read_tasks
from benchmarks.confusion.text import text_tasks
from benchmarks.confusion.truth import HALVES, TaskFolder, candidates
from benchmarks.confusion.verdicts import print_table


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of the tasks to run")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    tasks, load = read_tasks(arguments.tasks.resolve())
    tasks += text_tasks(work)
    if unknown := set(arguments.only or ()) - {task.name for task in tasks}:
        parser.error(f"there is no task called {', '.join(sorted(unknown))}")
    for position, task in enumerate(tasks):
        folder = TaskFolder(work / task.name)
        if task.name in (arguments.only or [task.name]) and not folder.truth.exists():
            make_candidates(task, load, folder, HALVES[position % len(HALVES)])
    print_table(c for c in candidates(work) if c.task in (arguments.only or [c.task]))


if __name__ == "__main__":
    main()
