"""Commands in processes of their own, which can be killed."""

import multiprocessing
import os
import time

# Forking from a server that has imported everything spares each process some seconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "satseg.workflows.train",
        "satseg.workflows.detect",
        "satseg.workflows.predict",
        "satseg.dstl",
        "torch._dynamo",
    ]
)


def _command(arguments):
    from satseg.cli.main import main
    from satseg.training import fit

    fit.CHECKPOINT_SECONDS = 0.05, 0.05
    main(arguments)


def start(*arguments):
    process = CONTEXT.Process(target=_command, args=([os.fspath(a) for a in arguments],))
    process.start()
    return process


def finish(*arguments):
    """Run a command to its end, and give the seconds that it took."""
    process, begun = start(*arguments), time.monotonic()
    process.join()
    assert process.exitcode == 0
    return time.monotonic() - begun


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def visible_files(folder):
    """The content of each file under a final name."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    return {str(path): (folder / path).read_bytes() for path in shown}
