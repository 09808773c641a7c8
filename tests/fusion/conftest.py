from tests.ops.conftest import threads, variant

__all__ = ["threads", "variant"]
