"""Model files. Each family of models has a table of what it stores; see docs/model-files.md."""
