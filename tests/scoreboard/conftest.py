from tests.benchmark.conftest import first_run, published

__all__ = ["first_run", "published"]
