# SGL with edge dropout (Wu et al. 2021).
model:
  form: sgl
  dim: 64
  user_table: true
graph:
  layers: 3
views:
  keep: 0.9
loss:
  l2: 0.0003
  contrastive: 0.005
  contrastive_temperature: 0.5
  ranking_items: 1024
train:
  epochs: 200
  batch_size: 512
  optimiser: adam
  learning_rate: 0.04
  validate_every: 4
  patience: 12
