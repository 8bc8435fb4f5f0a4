"""Where is a concept in my photo, and how steady is it? A part of the Explain page."""

from collections.abc import Mapping, Sequence

import streamlit as st

from fvlc_core.data.text import english_only, tidy
from fvlc_core.palette import title_of
from fvlc_core.stability.attribution import TRIED, ConceptAttribution
from fvlc_core.stability.perturbations import KINDS, UNSEEN

from .. import figures, text
from ..charts.photo import heat_rows, hottest_place, with_heat
from ..choice import Choice, chosen, kept

LONGEST_LIST = 500


def choose(choice: Choice, offered: Sequence[str]) -> dict[str, ConceptAttribution] | None:
    concepts, words = choice.model.concepts, chosen()["concept"]
    listed = [
        *offered,
        *(concepts if len(concepts) <= LONGEST_LIST else ()),
        *filter(None, [words]),
    ]
    st.selectbox(
        "Where is it? Pick a concept, or type any other",
        list(dict.fromkeys(listed)),
        index=None,
        placeholder=f"Such as “{offered[0]}”" if offered else None,
        accept_new_options=True,
        **kept("concept", words),
    )
    return choice.sightings(tidy(words)) if tidy(words or "") else None


def heat_map(sighting: ConceptAttribution) -> None:
    about = f"Where “{sighting.concept}” shows"
    with st.container(gap=None, key="heat"):
        st.image(with_heat(sighting.pixels, sighting.heat), width="stretch", alt=about)
        figures.tools(heat_rows(sighting.heat), about)


def scores(sightings: Mapping[str, ConceptAttribution], variant: str) -> None:
    sighting = sightings[variant]
    text.heading(*summary(sighting))
    if sighting.concept not in sighting.model.concepts and (
        unread := english_only([sighting.concept])
    ):
        text.notice(unread)
    moves = [f"{seen.wobble:.2f} in {title_of(name)}" for name, seen in sightings.items()]
    with st.expander(f"Perturbed, it moves by {text.listed(moves)}"):
        rows = [["Unperturbed", *(f"{seen.score:+.2f}" for seen in sightings.values())]]
        rows += [
            [KINDS[kind].title + " *" * (kind in UNSEEN)]
            + [f"{seen.perturbed[kind]:+.2f}" for seen in sightings.values()]
            for kind in sighting.perturbed
        ]
        about = f"The mean move over {len(TRIED)} kinds at half strength. * is new to FVLC+."
        text.table(["Its score", *map(title_of, sightings)], rows, about)


def summary(sighting: ConceptAttribution) -> tuple[str, str]:
    own, score = sighting.concept in sighting.model.concepts, sighting.score
    if own and sighting.model.bottleneck.gives_probabilities:
        shown, about = f"is {text.percent(score)} likely", ""
    else:
        shown = f"scores {score:+.1f}"
        about = "That is in standard deviations from an average photo. "
    about += "It is not one of this model's concepts, so no answer uses it. " * (not own)
    if not sighting.heat.any():
        return (
            f"“{sighting.concept}” {shown}",
            "Nothing in the photo moves it, so its map is blank.",
        )
    about += f"The map is hottest {hottest_place(sighting.heat)}"
    weak = score < (0.5 if own and sighting.model.bottleneck.gives_probabilities else 1)
    ending = ", but a concept that hardly shows still has a hottest place." if weak else "."
    return f"“{sighting.concept}” {shown}", about + ending
