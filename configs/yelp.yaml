# The Yelp Open Dataset, by the TAGC-TREA paper's protocol. Yelp hands it out only to those who accept its terms, so
# fetch and unpack it yourself. --data is its file of reviews, or the folder that holds it.
data:
  files: "*review*.json"
  min_interactions: 5
  split: random
