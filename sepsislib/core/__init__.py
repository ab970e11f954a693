"""Errors, atomic writes, code fingerprints, machine resources and the Keras backend."""
