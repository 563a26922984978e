# NCL (Lin et al. 2022).
model:
  form: ncl
  dim: 64
  user_table: true
graph:
  layers: 3
loss:
  l2: 0.0003
  contrastive: 0.005
  prototype: 0.0005
  contrastive_temperature: 0.1
  ranking_items: 1024
train:
  epochs: 200
  batch_size: 512
  optimiser: adam
  learning_rate: 0.04
  validate_every: 4
  patience: 12
