"""The optional sections of a model file for prediction sets and for drift. Neither holds a row."""

from typing import Self

from pydantic import BaseModel, ConfigDict, model_validator


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Coverage(_Section):
    """Quantiles of the probability that held-out rows gave their true class."""

    rows: int
    ranks: list[int]  # ascending from 1
    cutoffs: list[float]  # at most the probability of that rank, counting from the smallest

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if self.ranks[:1] != [1] or len(self.ranks) != len(self.cutoffs):
            raise ValueError("expected a cut-off for each rank, from rank 1")
        return self
