"""What a worker's trainer does, and how long it takes. A repeated task gives the same result."""

import logging
from collections import Counter
from time import perf_counter

import numpy as np

from fvlc_core.concepts.vocabulary import Sources
from fvlc_core.config import Options
from fvlc_core.data.photos import SPLITS, Dataset, TrainingSet
from fvlc_core.data.splits import capped, with_held_out
from fvlc_core.encoders.cache import count_cached, fill_cache
from fvlc_core.encoders.encoder import Encoder, View, reads_patches
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import shipped_photos
from fvlc_core.jobs.queue import Worker
from fvlc_core.jobs.runs import FITTING, SHARD, Progress, Run, reporting
from fvlc_core.training.fvlc_plus import MIN_GUARD_PHOTOS
from fvlc_core.training.methods import method_named, settings_used
from fvlc_core.training.pipeline import train_and_save
from fvlc_core.training.supervision import teacher_for

log = logging.getLogger(__name__)


def fit(run_id: str, worker: Worker) -> None:
    options = (run := Run(run_id)).request.options
    with reporting(run, FITTING, worker.name):
        encoder = _encoder(run, worker)
        log.info("%s trains on %s.", worker.name, encoder.device)
        data, concepts = run.training_set(), run.concepts() or Sources()
        name = train_and_save(data, concepts, encoder, options, run.model_folder, overwrite=True)
        log.info("Finished. The model is listed as %r.", name)
    run.finish()


def encode_shard(run_id: str, number: int, worker: Worker) -> None:
    dataset = (run := Run(run_id)).training_set()
    assert isinstance(dataset, Dataset)
    photos = [example.photo for example in dataset.examples[number * SHARD :][:SHARD]]
    with reporting(run, f"shard-{number}", worker.name) as reporter:
        log.info("%s takes shard %d of %d.", worker.name, number + 1, run.shards)
        reporter.progress = Progress(worker.name, "Encoding photos", 0, len(photos))
        options = run.request.options
        for encoder in _with_teacher(_encoder(run, worker), options):
            fill_cache(encoder, photos, method_named(options.method).reads)


def warm_up(name: str, worker: Worker) -> float:
    """Load an encoder, and return how many images it encodes a second."""
    encoder = load_encoder(name, worker.device)
    side = encoder.preprocessing.size
    batch = [(np.zeros((side, side, 3), np.float32), View())] * encoder.batch_size
    encoder.run(batch)
    start = perf_counter()
    encoder.run(batch)
    return len(batch) / (perf_counter() - start)


def count_encodings(data: TrainingSet, encoder: Encoder, options: Options) -> int:
    """The images that it and its teacher have yet to see: photos, and their views and copies."""
    reads = method_named(options.method).reads
    if not isinstance(data, Dataset):
        photos = shipped_photos() if reads_patches(reads) else []
        return round(2.5 * (len(photos) - count_cached(encoder, photos, reads)))
    examples = capped(data.examples, options.most_photos, options.most_measured)
    photos = [example.photo for example in examples]
    encoders = _with_teacher(encoder, options)
    new = sum(len(photos) - count_cached(each, photos, reads) for each in encoders)
    counts = Counter(e.split for e in with_held_out(examples, options.seed, options.most_measured))
    trained, validated, tested = (counts[split] for split in SPLITS)
    more = options.perturbed_among(tested or validated)
    if "most_pairs" in settings_used(options):  # FVLC+ reads pairs, and all through two views.
        more = 2 * more + 3 * min(trained, options.pairs_among(trained)) + validated + tested
    elif options.method == "grounded":
        more = 2 * more + min(trained + validated, MIN_GUARD_PHOTOS) + tested
    # Photos that the concepts were chosen with are cached, but their perturbed copies are not.
    return new + (more if new else 0)


def estimate_seconds(encodings: int, speed: float, concepts: int, options: Options) -> float:
    """`speed` is the worker's measured images a second. The fitting is timed for two cores."""
    step = (0.008 + 3e-5 * concepts) * options.attack_steps / 10
    used = settings_used(options)
    fitting = used.get("steps", 0) * step + used.get("cem_steps", 0) * 5e-5 * concepts
    return 3 + float(fitting) + 1.15 * encodings / speed


def _encoder(run: Run, worker: Worker) -> Encoder:
    options = run.request.options
    return load_encoder(options.encoder, "cpu" if options.device == "cpu" else worker.device)


def _with_teacher(encoder: Encoder, options: Options) -> list[Encoder]:
    if reads_patches(method_named(options.method).reads):
        return [encoder.on_whole_frames()]
    teacher = teacher_for(encoder, options)
    return [encoder] if teacher is encoder else [encoder, teacher]
