"""The dashboard's light and dark themes."""

STREAMLIT_THEME = {
    "theme.baseFontSize": 17,
    "theme.metricValueFontSize": "1.4rem",
    "theme.baseRadius": "0.6rem",
    "theme.light.primaryColor": "#5646c8",
    "theme.light.backgroundColor": "#fdfdff",
    "theme.light.secondaryBackgroundColor": "#f0eff8",
    "theme.light.textColor": "#1d1b2e",
    "theme.light.borderColor": "#d9d7e8",
    "theme.dark.primaryColor": "#6d5de6",
    "theme.dark.backgroundColor": "#14131d",
    "theme.dark.secondaryBackgroundColor": "#23212f",
    "theme.dark.textColor": "#efeef8",
    "theme.dark.borderColor": "#3a374d",
}
