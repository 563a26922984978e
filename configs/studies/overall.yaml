about: Accuracy on the four domains (TAGC-TREA, Table 1).
data:
  ml-1m: splits/ml-1m
  online-retail: splits/online-retail
  amazon-books: splits/amazon-books
  yelp2018: splits/yelp2018
seeds: 5
variants:
  tagc:
  tagc-paper: {preset: tagc-paper}
  tagc-paper, faster: {preset: tagc-paper, train: {learning_rate: 0.03, decoder_learning_rate: 0.03, epochs: 50}}
  two-tower: {preset: two-tower}
