"""The HTML page that `sepsis evaluate --report` writes."""
