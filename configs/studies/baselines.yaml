about: The comparison with baselines (TAGC-TREA, Table 3).
data:
  ml-1m: splits/ml-1m
  yelp2018: splits/yelp2018
seeds: 5
figures: [recall@10, ndcg@10]
variants:
  tagc:
  tagc-paper: {preset: tagc-paper}
  tagc-paper, faster: {preset: tagc-paper, train: {learning_rate: 0.03, decoder_learning_rate: 0.03, epochs: 50}}
  two-tower: {preset: two-tower}
  bpr-mf: {preset: bpr-mf}
  lightgcn: {preset: lightgcn}
  sgl: {preset: sgl}
  simgcl: {preset: simgcl}
  xsimgcl: {preset: xsimgcl}
  ncl: {preset: ncl}
