# Matrix factorisation with the BPR loss (Rendle et al. 2009).
model:
  form: bpr
  dim: 64
  user_table: true
graph:
  layers: 0
loss:
  l2: 0.005
  ranking_items: 1
train:
  epochs: 200
  batch_size: 512
  optimiser: adam
  learning_rate: 0.02
  validate_every: 4
  patience: 12
