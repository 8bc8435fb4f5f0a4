"""Short guided lessons."""

import streamlit as st

from fvlc_core.models.card import caption

from .. import text
from ..lessons.catalogue import Question, lessons
from ..lessons.steps import STEPS
from ..session.state import chosen, kept


def show() -> None:
    numbered, number = dict(enumerate(lessons(), 1)), chosen()["lesson"]
    lesson = numbered[number]
    text.lead(lesson.title, lesson.point)
    st.pills(
        "Lesson",
        list(numbered),
        format_func=lambda index: f"{index}\\. {numbered[index].name}",
        required=True,
        wrap=True,
        label_visibility="collapsed",
        **kept("lesson", number),
    )
    # A container of its own for each, so that one's charts never linger in another's place.
    with st.container(key=f"lesson-{number}"):
        st.container(key="prose").markdown(lesson.text)
        with st.container(border=True):
            st.markdown(f"**Try it.** {lesson.example.task}")
            STEPS[lesson.example.step](lesson.example)
        text.hint(f"{lesson.example.picked} {lesson.average.sentence}")
        st.caption(f"The average's method: {caption(lesson.average.measurement)}")
        _ask(lesson.question, number)
    if following := numbered.get(number + 1):
        st.button(
            f"Next: {following.name}",
            type="primary",
            key="next-lesson",
            on_click=chosen().update,
            kwargs={"lesson": number + 1},
        )


def _ask(question: Question, number: int) -> None:
    picked = st.radio(
        f"**Question.** {question.text}",
        question.choices,
        index=None,
        key=f"question-{number}",
        persist_state="session",
    )
    if picked == question.choices[question.right - 1]:
        st.success(f"**Right.** {question.answer}")
    elif picked:
        st.warning(f"**Not quite.** {question.answer}")
