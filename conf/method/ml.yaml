# Maximum likelihood, with nothing penalized.
use: ml
