"""The files and the text that hold a result, and reading them again."""
