"""Provides the widgets and URL state. Only this package and the pages import Streamlit."""
