"""Summaries as text, CSV, Markdown, LaTeX and HTML."""
