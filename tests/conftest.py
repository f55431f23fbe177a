import os

# Two test processes share two cores, and the matrices are small.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most of the suite's time is compilation, and this takes about a third off the sampler's.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

import pytest
from hypothesis import settings

import simstudy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def hs():
    return simstudy.holzinger_swineford()
