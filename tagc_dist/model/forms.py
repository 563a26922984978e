"""The scorer of each `model.form`."""

from torch import Tensor

from tagc_dist.config import Settings
from tagc_dist.model.ease import EaseScorer
from tagc_dist.model.popular import PopularityScorer
from tagc_dist.model.scorer import Scorer

AnyScorer = PopularityScorer
CLOSED_FORMS = {"popularity": PopularityScorer, "ease": EaseScorer}


def stored_scorer(tensors: dict[str, Tensor], settings: Settings) -> AnyScorer:
    closed = CLOSED_FORMS.get(settings.model.form)
    return Scorer.from_tensors(tensors, settings) if closed is None else closed(**tensors)
