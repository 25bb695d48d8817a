"""What a model may say. Nothing in a reply is acted on but the bounded score."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

MAX_CLAIMS = 5

Action = Annotated[Literal["buy", "hold", "sell"], BeforeValidator(lambda text: str(text).lower())]


class Claim(BaseModel):
    text: str = Field(min_length=1)
    evidence: list[str] = Field(min_length=1)


class Argument(BaseModel):
    claims: list[Claim] = Field(min_length=1, max_length=MAX_CLAIMS)

    def require_known(self, ids: Collection[str]) -> None:
        cited = (one for claim in self.claims for one in claim.evidence)
        if unknown := [one for one in cited if one not in ids]:
            raise ValueError(f"it cites {unknown[0][:20]!r}, which is not among the evidence")


class RiskReview(Argument):
    risk: Literal["low", "medium", "high"]


class Judgement(Argument):
    action: Action
    score: float = Field(ge=-1, le=1, strict=True)
    confidence: float = Field(ge=0, le=1, strict=True)

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if {"buy": self.score <= 0, "hold": False, "sell": self.score >= 0}[self.action]:
            raise ValueError(f"the action {self.action} contradicts the score {self.score}")
        return self


class Guess(BaseModel):
    company: str
    ticker: str
