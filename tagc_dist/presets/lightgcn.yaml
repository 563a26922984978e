# LightGCN (He et al. 2020).
model:
  form: bpr
  dim: 64
  user_table: true
graph:
  layers: 3
loss:
  l2: 0.0005
  ranking_items: 1
train:
  epochs: 200
  batch_size: 512
  optimiser: adam
  learning_rate: 0.04
  validate_every: 4
  patience: 12
