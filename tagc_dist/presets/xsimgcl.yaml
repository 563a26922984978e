# XSimGCL (Yu et al. 2023).
model:
  form: xsimgcl
  dim: 64
  user_table: true
graph:
  layers: 2
views:
  noise: 0.2
loss:
  l2: 0.0003
  contrastive: 0.03
  contrastive_temperature: 0.2
  ranking_items: 1024
train:
  epochs: 200
  batch_size: 512
  optimiser: adam
  learning_rate: 0.04
  validate_every: 4
  patience: 12
