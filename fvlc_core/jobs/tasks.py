"""What a worker's training process does. Each task can be repeated, and gives the same result."""

import logging
from time import perf_counter

import numpy as np

from fvlc_core.concepts.candidates import kept_vocabulary
from fvlc_core.data.examples import Dataset
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.cache import encode_photos
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.encoders.clip import as_clip
from fvlc_core.jobs.records import FITTING, SHARD, Progress, Run
from fvlc_core.jobs.reporter import reporting
from fvlc_core.jobs.roster import Worker
from fvlc_core.training.fit import fit_and_save
from fvlc_core.training.material import splits_of
from fvlc_core.training.suggestion import suggest

log = logging.getLogger(__name__)


def warm_up(name: str, worker: Worker) -> float:
    """Load an encoder, and return how many images it encodes a second."""
    encoder = load_backbone(name, worker.device)
    side = encoder.preprocessing.size
    batch = [(np.zeros((side, side, 3), np.float32), 0)] * encoder.batch_size
    encoder.run(batch)
    start = perf_counter()
    encoder.run(batch)
    return len(batch) / (perf_counter() - start)


def encode_shard(run_id: str, number: int, worker: Worker) -> None:
    dataset = (run := Run(run_id)).material()
    assert isinstance(dataset, Dataset)
    photos = [example.photo for example in dataset.examples[number * SHARD :][:SHARD]]
    with reporting(run, f"shard-{number}", worker.name) as reporter:
        log.info("%s takes shard %d of %d.", worker.name, number + 1, run.shards)
        reporter.progress = Progress(worker.name, "Encoding photos", 0, len(photos))
        encode_photos(_encoder(run, worker), photos)


def fit(run_id: str, worker: Worker) -> None:
    options = (run := Run(run_id)).request.options
    with reporting(run, FITTING, worker.name):
        encoder = _encoder(run, worker)
        log.info("%s trains on %s.", worker.name, encoder.device)
        splits = splits_of(run.material(), encoder, options)
        concepts = run.concepts() or kept_vocabulary(
            suggest(splits, {}, True, as_clip(encoder), options)
        )
        name = fit_and_save(splits, concepts, options, run.model_folder, overwrite=True)
        log.info("Finished. The model is listed as %r.", name)
    run.finish()


def _encoder(run: Run, worker: Worker) -> Backbone:
    options = run.request.options
    return load_backbone(options.encoder, "cpu" if options.device == "cpu" else worker.device)
