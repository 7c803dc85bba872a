"""The base class of results, and their HTML, LaTeX and terminal output."""
