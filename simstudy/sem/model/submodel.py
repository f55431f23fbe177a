"""A model with some coordinates held at zero and some tied, such as the one that a penalty has selected."""

from typing import NamedTuple

import numpy as np

from simstudy.sem.model.compiled import Model


class Submodel(NamedTuple):
    free: np.ndarray  # (coordinate,): the mask of those that are not held at zero
    leaders: np.ndarray | None = None  # (coordinate,): the first coordinate that each is tied to, if any is tied

    @classmethod
    def at(cls, model: Model, theta: np.ndarray) -> Submodel:
        """The one with the penalized zeros and the fused values of θ."""
        values = theta[model.fused]
        return cls(~model.penalized | (theta != 0)).tying(model, values[:, :, None] == values[:, None])

    def tying(self, model: Model, linked: np.ndarray | bool) -> Submodel:
        """The same, with the members of `model.fused` tied where a chain of `linked` pairs joins them."""
        if not model.fused.size:
            return self
        is_member, size = model.fused >= 0, model.fused.shape[1]
        linked = linked & is_member[:, :, None] & is_member[:, None]
        reach = np.linalg.matrix_power((linked | linked.mT) + np.eye(size), size) > 0
        leaders = np.arange(len(self.free))
        leaders[model.fused[is_member]] = np.take_along_axis(model.fused, reach.argmax(axis=2), axis=1)[is_member]
        return self._replace(leaders=leaders)

    @property
    def own(self) -> np.ndarray:
        """A mask (coordinate,) with one for each distinct value that is estimated."""
        return self.free if self.leaders is None else self.free & (self.leaders == np.arange(len(self.free)))

    @property
    def basis(self) -> np.ndarray:
        """B (coordinate, distinct value), for which θ = Bφ."""
        leaders = np.arange(len(self.free)) if self.leaders is None else self.leaders
        return (leaders[:, None] == np.flatnonzero(self.own)).astype(float)

    @property
    def key(self) -> bytes:
        return self.free.tobytes() + (b"" if self.leaders is None else self.leaders.tobytes())

    def gathered(self, hessian: np.ndarray) -> np.ndarray:
        """A Hessian in θ, with the rows and columns of tied coordinates added to their leader's."""
        if self.leaders is None:
            return hessian
        ties = (self.leaders[:, None] == np.arange(len(hessian))).astype(float)
        return ties.T @ hessian @ ties

    def spread(self, mask: np.ndarray) -> np.ndarray:
        """A mask of leaders, extended to the coordinates that are tied to them."""
        return mask if self.leaders is None else mask[self.leaders]
