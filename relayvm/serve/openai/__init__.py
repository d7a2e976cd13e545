"""OpenAI's routes for text, over the files of `--task embed` and `--task generate`."""
