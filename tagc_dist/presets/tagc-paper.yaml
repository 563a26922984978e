# TAGC-TREA by the paper's equations and its section 4.4.
graph:
  layers: 3
model:
  form: paper
  dim: 64
  latent_dim: 64
  tasks: 8
  user_table: true
views:
  keep: sigmoid  # an edge is kept with probability sigmoid(w)
  slope: 1.0
  task_share: 0.5
loss:
  reconstruction: 1.0
  contrastive: 0.1
  task: 0.05
  kl: 0.01
  contrastive_temperature: 0.2
train:
  epochs: 100
  patience: 10
  batch_size: 1024
  optimiser: adam
  learning_rate: 0.001
  decoder_learning_rate: 0.001
  averaging: 0.0
