"""Formats: the result folder, VTK, the summary, tables and the text of the terminal."""
