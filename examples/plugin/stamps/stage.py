"""A stage that writes a note into an ONNX model."""

from gatecast_stages.options import Options
from gatecast_stages.stage import Job, Stage


class StampOptions(Options):
    """Write a note into the model."""

    text: str = "plain"


def stamp(job: Job[StampOptions]) -> None:
    import onnx

    model = onnx.load(job.model.path)
    model.doc_string = job.options.text
    onnx.save(model, job.destination)


DECLARATIONS = (Stage("stamp", "onnx", "onnx", "runtimes", f"{__name__}:stamp", StampOptions),)
