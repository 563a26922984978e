# The augmentation study's model, with the one augmentation that helps it on validation.
data:
  positive_rating: 4
model:
  form: two-tower
  dim: 128
graph:
  layers: 0
augment:
  subsample: 0.3
loss:
  contrastive: 1.0  # λ
  contrastive_temperature: 0.2
  ranking_temperature: 0.2
  ranking_items: 1024  # K
train:
  epochs: 50
  batch_size: 512
  learning_rate: 0.1
  dense_learning_rate: 0.002
