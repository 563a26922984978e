# The 2014 ratings of Amazon Books (He and McAuley 2016), for research, by the TAGC-TREA paper's protocol.
data:
  url: https://snap.stanford.edu/data/amazon/productGraph/categoryFiles/ratings_Books.csv
  header: false
  user: 0  # the 2018 edition has the item first
  item: 1
  min_interactions: 5
  split: random
