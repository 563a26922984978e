# MovieLens-1M (Harper and Konstan 2015), for research under GroupLens's terms, which the archive's README states.
# The protocol is the TAGC-TREA paper's. The baselines that it quotes have min_rating: 3 and min_interactions: 1.
data:
  url: https://files.grouplens.org/datasets/movielens/ml-1m.zip
  min_interactions: 5
  split: random
