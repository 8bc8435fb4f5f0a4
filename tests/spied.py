"""The `fvlc` command, for tests that must see into its training process.

Each child process imports this too. In the folder $SPY, `encoded` lists every image that reached
the network, and a file `order` holds a stage and what is to happen part of the way through it.
`stranded` appears when the job database has had no room to record something.
"""

import errno
import logging
import os
import signal
import sys
import time
from hashlib import sha256
from pathlib import Path

from fvlc_core.cli.main import main
from fvlc_core.jobs import queue, runs, worker

SPY = Path(os.environ["SPY"])
runs.SHARD, queue.SILENT_SECONDS = int(os.environ["SHARD"]), 5
worker.ATTEMPTS = 2
os.nice = lambda _, nice=os.nice: nice(1)  # Any lower, and other tests would starve the trainer.


def obey(what):
    if what == "wait":
        signal.signal(signal.SIGUSR1, lambda *_: obey("fill the disk"))
        (SPY / "order").unlink()
        (SPY / "waiting.partial").write_text(str(os.getpid()))
        (SPY / "waiting.partial").rename(SPY / "waiting")
        time.sleep(600)
    elif what == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    else:
        raise OSError(errno.ENOSPC, "No space left on device")


def spy():
    import tiny  # noqa: F401  It registers its encoder.

    from fvlc_core.encoders.encoder import Encoder
    from fvlc_core.jobs.runs import Reporter

    run, advance = Encoder._run, Reporter.advance

    def listed(self, batch):
        with (SPY / "encoded").open("a") as file:
            file.writelines(f"{sha256(x).hexdigest()} {view}\n" for x, view in batch if x.any())
        return run(self, batch)

    def watched(self, task, done, total):
        advance(self, task, done, total)
        if done and (SPY / "order").exists():
            stage, what = (SPY / "order").read_text().split(": ")
            if task.startswith(stage):
                obey(what)

    Encoder._run, Reporter.advance = listed, watched


class SpyOnTasks:
    """Only the training process imports the tasks, so only it pays for torch."""

    def find_spec(self, name, *_):
        if name == "fvlc_core.jobs.tasks":
            spy()


def note_stranded(record):
    if "disk is full" in logging.Formatter().format(record):
        (SPY / "stranded").touch()
    return True


logging.getLogger("dbos").addFilter(note_stranded)
sys.meta_path.insert(0, SpyOnTasks())
if __name__ == "__main__":
    sys.exit(main())
