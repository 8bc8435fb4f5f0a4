"""Do true corrections help a model that knows only the concepts' names?

`python -m recipes.corrections FOLDER`, where FOLDER holds CUB's attribute files.
"""

import sys

import fvlc_core as fvlc
from fvlc_core.cli.output import print_measurement
from fvlc_core.training.supervision import read_concept_labels
from recipes.audits import cub
from recipes.shipping import train
from recipes.sources import CUB_PARTS


def main(attributes: str) -> None:
    data = cub()
    names = read_concept_labels(attributes, data).concepts
    model = train("corrections", data, concepts=names, points=CUB_PARTS.folder("parts"))
    for measurement in fvlc.audit(model, data, concept_labels=attributes, photos=0):
        print_measurement(measurement)


if __name__ == "__main__":
    main(*sys.argv[1:])
