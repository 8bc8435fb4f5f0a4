"""Colours and names that mean the same on every page."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Look:
    title: str
    colour: str
    about: str


# From Okabe and Ito's colour-blind-safe palette; each reads on light and on dark.
VARIANTS = {
    "base": Look("Base", "#e69f00", "The plain concept bottleneck model."),
    "fvlc": Look("FVLC", "#56b4e9", "Trained against tiny changes, as published."),
    "fvlc-plus": Look("FVLC+", "#009e73", "Fitted to ignore changes that photos really meet."),
}
NEUTRAL = "#9a9aab"

STREAMLIT_THEME = {
    "theme.baseFontSize": 17,
    "theme.metricValueFontSize": "1.4rem",
    "theme.baseRadius": "0.6rem",
    "theme.light.primaryColor": "#5646c8",
    "theme.light.backgroundColor": "#fdfdff",
    "theme.light.secondaryBackgroundColor": "#f0eff8",
    "theme.light.textColor": "#1d1b2e",
    "theme.light.borderColor": "#d9d7e8",
    "theme.dark.primaryColor": "#7d6ff0",
    "theme.dark.backgroundColor": "#14131d",
    "theme.dark.secondaryBackgroundColor": "#23212f",
    "theme.dark.textColor": "#efeef8",
    "theme.dark.borderColor": "#3a374d",
}
