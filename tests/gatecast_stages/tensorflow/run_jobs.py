"""Runs one converter on many models: `run_jobs.py MODULE INPUT OUTPUT FOLDER...`, in its toolchain.

Each folder has a signature and the input. It gets the output, or else `error.txt`.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

from gatecast_stages.artifact import Artifact, Signature
from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.options import ConvertOptions

REPAIRED = ConvertOptions(channels_last=True, native_groups=True, inline=True)


def convert(run, folder, source, destination):
    (error := folder / "error.txt").write_text("the converter crashed")
    signature = Signature.model_validate_json((folder / "signature.json").read_text())
    model = Artifact(signature=signature, format="", path=folder / source, digest="", size_bytes=0)
    try:
        run(Job(REPAIRED, folder / destination, folder / "scratch", print, model))
        error.unlink()
    except Exception as cause:
        error.write_text(f"{type(cause).__name__}: {cause}")


def main(module, source, destination, *names):
    run, folders = import_module(module).run, list(map(Path, names))
    while folders := [
        f for f in folders if not ((f / "error.txt").exists() or (f / destination).exists())
    ]:
        if not (child := os.fork()):  # A crash ends the child, and the next one goes on from there.
            for folder in folders:
                convert(run, folder, source, destination)
            os._exit(0)
        os.waitpid(child, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
