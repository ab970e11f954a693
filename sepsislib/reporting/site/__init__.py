"""Build a static site from a run's front page and executed notebooks, with Sphinx."""
