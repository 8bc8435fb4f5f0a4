"""Short guided lessons."""

import msgspec
import streamlit as st

from fvlc_core.models.card import caption

from .. import source_bar, text
from ..components.mounting import mount
from ..components.uploader import problems
from ..lessons.catalogue import lessons
from ..lessons.steps import STEPS
from ..session import widgets
from ..session.state import visitor


def show() -> None:
    state, numbered, top = visitor(), dict(enumerate(lessons(), 1)), st.container()
    titles = {
        number: f"{number}\\. {lesson.name}"
        + (" ✓" if state.answers.get(number) == lesson.question.right else "")
        for number, lesson in numbered.items()
    }
    number = widgets.buttons(
        "Lesson", "lesson", titles, draw=st.pills, label_visibility="collapsed"
    )
    lesson = numbered[number]
    with top:
        text.lead(lesson.title, lesson.point)
    # A container of its own for each, so that one's charts never linger in another's place.
    with st.container(key=f"lesson-{number}"):
        st.container(key="prose").markdown(lesson.text)
        with st.container(border=True, key="step"):
            st.markdown(f"**Try it.** {lesson.example.task}")
            STEPS[lesson.example.step](lesson.example)
        text.hint(f"{lesson.example.picked} {lesson.average.sentence}")
        st.caption(f"The average's method: {caption(lesson.average.measurement)}")
        question = msgspec.to_builtins(lesson.question)
        mount("quiz", {"lesson": number, "question": question, "choice": state.answers.get(number)})
    if following := numbered.get(number + 1):
        st.button(
            f"Next: {following.name}",
            type="primary",
            key="next-lesson",
            on_click=setattr,
            args=[state, "lesson", number + 1],
        )
    else:
        text.heading("Now try a photo of your own", "It opens on Explain. Check each outline.")
        source_bar.upload_photos()
        problems("album")
