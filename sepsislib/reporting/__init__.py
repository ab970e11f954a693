"""The front page, the site, the validation page and LaTeX tables."""
