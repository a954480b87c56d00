"""Stream an LLM chat into a live Jupyter widget, and see what its middleware does."""
