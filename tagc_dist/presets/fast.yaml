# The default model, sized for speed: narrow, with a head start and one epoch.
model:
  dim: 16
  latent_dim: 128
  spectral_start: 64
  tasks: 8
  ridge: false
views:
  keep: 0.95
  slope: 0
loss:
  kl: 0.05
  ranking_items: 256
train:
  epochs: 1
  validation_users: 1000
  batch_size: 512
  decoder_learning_rate: 0.04
