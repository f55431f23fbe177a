"""JAX's set-up, small linear algebra and batching. Nothing here knows of structural equation models."""

from typing import Any

Array = Any  # a NumPy or a JAX array, for functions that serve both
